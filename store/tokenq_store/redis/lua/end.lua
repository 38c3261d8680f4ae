#!lua flags=allow-oom
-- Ends jobs now, wherever they are. Their workers find out at their next write or heartbeat.
-- Arguments: `stopped` or `cancelled`, then job ids.
-- Returns: for each that it came to, its state afterwards, or '' if there is no such job.
--include finish
local state = ARGV[2]

return for_each_argument(3, function(id)
  finish(id, state)
  return load(id, 'state').state
end)
