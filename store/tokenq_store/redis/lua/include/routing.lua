-- Sends a new job towards the worker that has its prompt cached.
--
-- `cached` holds `<prefix>.<worker>` for each worker's recent prompts. `routed` holds the jobs that
-- wait for a chosen worker, by when an idle one may take them instead. `engines` has the `cache` and
-- `rate` that the last claim gave, each worker's `spare` cache, and when it was last `filled`.
--include queue loads prefixes
local LEAST_SHARED = 1 / 4 -- of the prompt
local MOST_ROUTED = 64 -- of one tenant to one worker
local LARGE = 1 / 16 -- of the cache
local COSTLY_COPY = 4 -- times its own cost, if it evicts others
local URGENT_WAIT, LEAST_WAIT, MOST_WAIT = SECOND / 10, 0.3 * SECOND, 5 * SECOND

local function is_busier(worker, least, times, more)
  return least and least.level <= MARGIN and worker.jobs >= least.jobs * times + more
end

-- A copy of a prompt that fits in this evicts nothing that is in use.
local function spare_of(model, worker)
  return worker and tonumber(redis.call('HGET', key('engines', model), 'spare ' .. worker.name)) or 0
end

-- The worker that shares most with the job, the tokens that it shares, and whether others share as
-- many. Of those the least busy wins, but a copy in a cache that is overfull is left to age out.
local function best_cache(model, job, least)
  local best, most, is_common = nil, job.size * LEAST_SHARED, false
  local function consider(prefix, name, shared)
    local score = (not best or name ~= best.name or shared > most)
      and tonumber(redis.call('ZSCORE', key('loads', model), name))
    local worker = score and worker_at(name, score)
    if worker and worker.level < CLOSED then
      worker.prefix, worker.spare = prefix, spare_of(model, worker)
      worker.rank = worker.spare < 0 and CLOSED * LEVEL - worker.spare or score
      is_common = best and shared == most
      best, most = is_common and best.rank <= worker.rank and best or worker, shared
    end
  end
  for _, side in neighbours(key('cached', model), job.prefix) do
    for _, entry in ipairs(side) do
      local prefix, name = entry:match('^(%x+)%.(.+)$')
      local shared = shared_tokens(job.prefix, prefix)
      if shared < most then
        break
      end
      consider(prefix, name, shared)
    end
  end
  if is_common and least and redis.call('ZSCORE', key('cached', model), best.prefix .. '.' .. least.name) then
    consider(best.prefix, least.name, most)
  end
  return best, most, is_common
end

local function is_worth_a_copy(model, home, least, shared, is_common)
  if is_busier(home, least, 2, 16) then
    return true
  end
  local spare = is_busier(home, least, is_common and 1.1 or 1.25, is_common and 1 or 3) and spare_of(model, least)
  -- With little room, only if that leaves it no fuller than the cache that has the prompt now.
  return spare and spare + 1 >= math.min(shared + math.max(home.spare, 0), COSTLY_COPY * shared)
end

-- Large prompts go to the workers in turn, so that they fill the caches evenly.
local function next_for_large_prompt(model, open)
  local best, earliest = open[1], math.huge
  for _, worker in ipairs(open) do
    local last = tonumber(redis.call('HGET', key('engines', model), 'filled ' .. worker.name)) or 0
    if last < earliest and worker.level <= MARGIN and not is_busier(worker, open[1], 1.5, 8) then
      best, earliest = worker, last
    end
  end
  redis.call('HSET', key('engines', model), 'filled ' .. best.name, now)
  return best
end

-- The worker for a job, or nil for any; and the tokens that it would cost to run it elsewhere.
local function choose_worker(queue, job, open, cache)
  local model, least, is_urgent = queue.model, open[1], queue.priority == 'interactive'
  if job.prefix == '' then
    return is_urgent and least, 0
  end
  local home, shared, is_common = best_cache(model, job, least)
  if home and not (least and is_urgent and home.level > least.level)
    and not is_worth_a_copy(model, home, least, shared, is_common) then
    job.cached = math.floor(shared)
    return home, spare_of(model, least) >= shared and shared or COSTLY_COPY * shared
  elseif least and not (home or is_urgent) and job.size >= cache * LARGE then
    return next_for_large_prompt(model, open), job.size
  end
  return (home or is_urgent) and least, 0
end

-- Returns the pool for a new job, which is given with its `prefix`, `size` and `tenant`.
local function route(queue, job)
  local model = queue.model
  local open = lightest(model, TAKES[queue.priority], NEIGHBOURS)
  local cache, rate = unpack(redis.call('HMGET', key('engines', model), 'cache', 'rate'))
  local worker, cost = choose_worker(queue, job, open, cache or math.huge)
  local pool = worker and '@' .. worker.name
  if not worker or redis.call('ZCARD', line_of(queue, pool, job.tenant)) >= MOST_ROUTED
    or not wake(model, worker.name, 1) then
    return COMMON
  elseif worker.level > MARGIN and open[1] then
    wake(model, open[1].name, 0) -- so that it looks again when the wait is over
  end
  local wait = queue.priority == 'interactive' and URGENT_WAIT
    or math.min(LEAST_WAIT + cost / (rate or math.huge) * SECOND, MOST_WAIT)
  redis.call('ZADD', key('routed', queue.name), now + wait, job.id)
  if job.cached then
    redis.call('HSET', key('job', job.id), 'cached', job.cached)
  end
  if job.prefix ~= '' then -- for its siblings, until it leaves the pool
    redis.call('ZADD', key('cached', model), 0, job.prefix .. '.' .. worker.name)
  end
  return pool
end

-- Opens a routed job to every worker.
local function unroute(queue, id)
  local job = load(id, 'state', unpack(QUEUE_FIELDS))
  redis.call('ZREM', key('routed', queue.name), id)
  if job.state == 'queued' and job.pool and is_routed(job.pool) then
    move(queue, job, COMMON)
  end
end

-- Forgets workers that are gone, a few at a time. One that restarts under its name cannot take back
-- its entries in `cached`, so those have a limit too.
local function sweep_routes(model)
  for _, worker in ipairs(redis.call('ZRANDMEMBER', key('loads', model), 8)) do
    if not is_alive(model, worker) then
      redis.call('ZREM', key('loads', model), worker)
    end
  end
  for _, field in ipairs(redis.call('HRANDFIELD', key('engines', model), 4)) do
    if field:find(' ') and not is_alive(model, field:match(' (.*)')) then
      redis.call('HDEL', key('engines', model), field)
    end
  end
  local is_overfull = redis.call('ZCARD', key('cached', model)) > 4096 * count_workers(model)
  for _, entry in ipairs(redis.call('ZRANDMEMBER', key('cached', model), 16)) do
    if is_overfull or not is_alive(model, entry:match('%.(.+)')) then
      redis.call('ZREM', key('cached', model), entry)
    end
  end
end
