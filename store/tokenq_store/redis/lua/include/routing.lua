-- Sends a new job towards the worker that has its prompt cached.
--
-- `cached` holds `<prefix>.<worker>` for each worker's recent prompts. `routed` holds the jobs that
-- wait for a chosen worker, by when an idle one may take them instead. `engines` has a worker's
-- `cache` and `rate`, as the last claim gave them, and when each worker last got a large new prompt.
--include queue loads prefixes
local LEAST_SHARED = 1 / 4 -- of the prompt
local MOST_ROUTED = 64 -- of one tenant to one worker
local LARGE = 1 / 16 -- of the cache
local LEAST_WAIT, MOST_WAIT = SECOND / 10, 5 * SECOND

local function is_too_busy(worker, least)
  return least and least.level <= MARGIN and worker.jobs >= least.jobs * 1.25 + 3
end

-- The worker that shares most with the job, the tokens that it shares, and whether others share as many.
local function best_cache(model, job)
  local best, most, is_hot = nil, job.size * LEAST_SHARED, false
  for _, side in neighbours(key('cached', model), job.prefix) do
    for _, entry in ipairs(side) do
      local prefix, name = entry:match('^(%x+)%.(.+)$')
      local shared = shared_tokens(job.prefix, prefix)
      if shared < most then
        break
      end
      local score = (not best or name ~= best.name or shared > most)
        and tonumber(redis.call('ZSCORE', key('loads', model), name))
      local worker = score and worker_at(name, score)
      if worker and worker.level < CLOSED then
        is_hot = best and shared == most
        best, most = is_hot and best.jobs <= worker.jobs and best or worker, shared
      end
    end
  end
  return best, most, is_hot
end

-- Large prompts go to the workers in turn, so that they fill the caches evenly.
local function next_for_large_prompt(model, open)
  local best, earliest = open[1], math.huge
  for _, worker in ipairs(open) do
    local last = tonumber(redis.call('HGET', key('engines', model), '@' .. worker.name)) or 0
    if last < earliest and worker.level == open[1].level and not is_too_busy(worker, open[1]) then
      best, earliest = worker, last
    end
  end
  redis.call('HSET', key('engines', model), '@' .. best.name, now)
  return best
end

-- The worker for a job, and the microseconds for which it is worth waiting for; or nil for any.
local function choose_worker(queue, job, open)
  local model, least, is_urgent = queue.model, open[1], queue.priority == 'interactive'
  if job.prefix == '' then
    return is_urgent and least, LEAST_WAIT
  end
  local cache, rate = unpack(redis.call('HMGET', key('engines', model), 'cache', 'rate'))
  local home, shared, is_hot = best_cache(model, job)
  if home and not is_too_busy(home, least) and not (least and is_urgent and home.level > least.level)
    and not (least and is_hot and home.jobs > least.jobs * 1.1) then
    return home, is_urgent and LEAST_WAIT or shared / (rate or math.huge) * SECOND
  elseif least and not (home or is_urgent) and job.size >= (cache or math.huge) * LARGE then
    least = next_for_large_prompt(model, open)
    return redis.call('EXISTS', backlog_of(queue, '@' .. least.name)) == 0 and least, LEAST_WAIT
  end
  return is_urgent and least, LEAST_WAIT
end

-- Returns the pool for a new job, which is given with its `prefix`, `size` and `tenant`.
local function route(queue, job)
  local model = queue.model
  local open = lightest(model, TAKES[queue.priority], NEIGHBOURS)
  local worker, wait = choose_worker(queue, job, open)
  local pool = worker and '@' .. worker.name
  if not worker or redis.call('ZCARD', line_of(queue, pool, job.tenant)) >= MOST_ROUTED
    or not wake(model, worker.name, 1) then
    return COMMON
  elseif worker.level > MARGIN and open[1] then
    wake(model, open[1].name, 0) -- so that it looks again when the wait is over
  end
  redis.call('ZADD', key('routed', queue.name), now + math.min(math.max(wait, LEAST_WAIT), MOST_WAIT), job.id)
  return pool
end

-- Opens a routed job to every worker.
local function unroute(queue, id)
  local job = load(id, 'state', 'tenant', 'pool')
  redis.call('ZREM', key('routed', queue.name), id)
  if job.state == 'queued' and job.pool and is_routed(job.pool) then
    move(queue, job, COMMON)
  end
end

-- Forgets workers that are gone, a few at a time, and opens the jobs that waited for them.
local function sweep_routes(model)
  for _, worker in ipairs(redis.call('ZRANDMEMBER', key('loads', model), 8)) do
    if not is_alive(model, worker) then
      redis.call('ZREM', key('loads', model), worker)
    end
  end
  for _, field in ipairs(redis.call('HRANDFIELD', key('engines', model), 4)) do
    if is_routed(field) and not is_alive(model, field:sub(2)) then
      redis.call('HDEL', key('engines', model), field)
    end
  end
  for _, entry in ipairs(redis.call('ZRANDMEMBER', key('cached', model), 16)) do
    if not is_alive(model, entry:match('%.(.+)')) then
      redis.call('ZREM', key('cached', model), entry)
    end
  end
  for _, priority in ipairs(PRIORITIES) do
    local queue, live = queue_of(model, priority), 0
    for _, id in ipairs(redis.call('ZRANGEBYSCORE', key('routed', queue.name), '-inf', now, 'LIMIT', 0, MOST_ROUTED)) do
      local pool = load(id, 'pool').pool
      if not (pool and redis.call('ZSCORE', key('loads', model), pool:sub(2))) then
        unroute(queue, id)
        wake_for(queue, 1)
      elseif live == 4 then
        break
      else
        live = live + 1
      end
    end
  end
end
