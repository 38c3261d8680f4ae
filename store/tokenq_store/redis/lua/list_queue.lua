#!lua flags=no-writes
-- Some of the wanted jobs that wait in one queue, the newest first.
-- Arguments: see listing.lua; then model, priority, `handed_back` or `new`, and most jobs.
-- Returns: {{time of submit, id} of each, the same of the last that it saw if there may be more}.
--include listing queue
local model, priority, which, most = ARGV[3], ARGV[4], ARGV[5], tonumber(ARGV[6])
local offset = which == 'handed_back' and HANDED_BACK or 0
local latest = math.min(wanted.before[1], HANDED_BACK - 1)

local places, count = {}, (wanted.model or wanted.tenant) and AT_ONCE or most + 100
local waiting = redis.call('ZREVRANGEBYSCORE', queue_of(model, priority).waiting, latest - offset,
  wanted.earliest - offset, 'WITHSCORES', 'LIMIT', 0, count)
for i = 1, #waiting, 2 do
  consider(places, waiting[i])
  if #places == most then
    return { places }
  end
end
return { places, #waiting == 2 * count and { waiting[2 * count] + offset, waiting[2 * count - 1] } or nil }
