#!lua flags=no-writes
-- Steps of the last hour, the latest first, as far as the budget goes.
-- Arguments: kind, the latest step or '' for the last that is whole, and how many.
-- Returns: {that step, for each {name, row, ...}}.
--include stats
local kind, count = ARGV[2], tonumber(ARGV[4])
local latest, steps = tonumber(ARGV[3]) or step_at(now - SECOND) - 1, {} -- its rows take a moment

while #steps < count and has_budget() do
  local rows = redis.call('HGETALL', stats_key(kind, latest - #steps))
  steps[#steps + 1] = rows
  spend(512 * (#rows + 1))
end
return { latest, steps }
