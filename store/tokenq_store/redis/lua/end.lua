#!lua flags=allow-oom
-- Ends jobs now, wherever they are. Their workers find out at their next write or heartbeat.
-- Arguments: `stopped` or `cancelled`, then job ids.
-- Returns: each job's state afterwards, or '' if there is no such job.
--include finish
local states = {}
for i = 3, #ARGV do
  finish(ARGV[i], ARGV[2])
  states[#states + 1] = load(ARGV[i], 'state').state or ''
end
return states
