#!lua flags=no-writes
-- The next piece of the text of an ended job's output, wherever that is.
-- Arguments: job id, when it ended, and the place and position from the reply before, or '' and 0.
-- Returns: {} if it is gone, else {place, text, the next position or 0 at the end}. The place is
--   `record`, `parts` or `log`. When it changes, the text starts again.
--include log
local id, ended, place, position = ARGV[2], ARGV[3], ARGV[4], tonumber(ARGV[5])

local job = load(id, 'ended', 'output', 'parts', 'parts_name', 'seq', 'widest')
if job.ended ~= ended then
  return {}
elseif job.output then
  return { 'record', job.output, 0 }
elseif job.parts then
  position = place == 'parts' and position or 0
  local text = redis.call('LINDEX', key('output', job.parts_name), position)
  return text and { 'parts', text, (position + 1) % job.parts } or {}
elseif redis.call('XLEN', key('log', id)) ~= tonumber(job.seq) then
  return {}
end
local events = read_log(job, position + 1, math.huge)
local next_position = (position + #events) % job.seq
local opening, closing = position == 0 and '[' or ',', next_position == 0 and ']' or ''
return { 'log', opening .. table.concat(events, ',') .. closing, next_position }
