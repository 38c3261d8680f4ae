#!lua flags=no-writes
-- Some of the wanted jobs that wait in one queue, the newest first.
-- Arguments: see listing.lua; then model, priority, `handed_back` or `new`, and most jobs.
-- Returns: {{time of submit, id} of each, the same of the last that it saw if there may be more}.
--include listing queue
local model, priority, which, most = ARGV[3], ARGV[4], ARGV[5], tonumber(ARGV[6])
local offset = which == 'handed_back' and HANDED_BACK or 0
local latest = math.min(wanted.before[1], HANDED_BACK - 1)

-- A tenant's own line, where that has all its jobs, so that another's flood does not slow its list.
local function source(queue)
  if wanted.tenant then
    local line = line_of(queue, COMMON, wanted.tenant)
    local named = (redis.call('HGET', queue.depths, ALL) or 0) - count_waiting(queue, '')
    local may_be_unnamed = tenant_of({ id = wanted.tenant .. '.' }) and redis.call('ZCARD', queue.waiting) > named
    if not may_be_unnamed and redis.call('ZCARD', line) >= count_waiting(queue, wanted.tenant) then
      return line
    end
  end
  return queue.waiting
end

local places, count = {}, (wanted.model or wanted.tenant) and AT_ONCE or most + 100
local waiting = redis.call('ZREVRANGEBYSCORE', source(queue_of(model, priority)), latest - offset,
  wanted.earliest - offset, 'WITHSCORES', 'LIMIT', 0, count)
for i = 1, #waiting, 2 do
  consider(places, waiting[i])
  if #places == most then
    return { places }
  end
end
return { places, #waiting == 2 * count and { waiting[2 * count] + offset, waiting[2 * count - 1] } or nil }
