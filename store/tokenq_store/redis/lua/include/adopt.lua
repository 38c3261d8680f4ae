-- Puts in a pool the waiting jobs that are in none: those that the first version of tokenq queued.
--include queue
local ADOPTED_AT_ONCE = 256

-- Looks when some are known to be missing. It also does so now and then, as entries of jobs that
-- version has ended may make up the count.
local function adopt(queue, some_are_missing)
  if not (some_are_missing or redis.call('SET', key('adopted', queue.name), 1, 'NX', 'EX', 2)) then
    return
  end
  local cursor = key('adopting', queue.name)
  local found = redis.call('ZRANGEBYSCORE', queue.waiting, redis.call('GET', cursor) or '-inf', '+inf',
    'WITHSCORES', 'LIMIT', 0, ADOPTED_AT_ONCE)
  for i = 1, #found, 2 do
    local job = load(found[i], 'state', 'tenant', 'pool')
    if job.state ~= 'queued' then
      redis.call('ZREM', queue.waiting, job.id)
    elseif not (job.pool and redis.call('ZSCORE', line_of(queue, job.pool, job.tenant or ''), job.id)) then
      move(queue, job, COMMON)
    end
  end
  spend(256 * #found)
  redis.call('SET', cursor, #found == 2 * ADOPTED_AT_ONCE and found[#found] or '-inf', 'EX', 60)
  for step = 10, some_are_missing and 12 or 0 do -- its wake-ups
    redis.call('UNLINK', key(QUEUE, queue.model) .. '\6\22' .. step)
  end
end
