-- Which workers have room, and how to wake them.
--
-- `loads` holds a model's serving workers, by level and then by their jobs. Each claim sets its
-- worker's score, and wake-ups and endings keep it about right in between.
local FREE, MARGIN, NO_BATCH, HOLDING, URGENT_ONLY, CLOSED = 0, 1, 2, 3, 4, 5
local TAKES = { batch = MARGIN, normal = NO_BATCH, interactive = URGENT_ONLY } -- at most this level
local LEVEL = 1e6
local DEAF_AFTER = SECOND / 4 -- a live worker takes a wake-up at once
local MOST_WOKEN = 64

local function worker_at(name, score)
  local level = math.floor(score / LEVEL + 0.5)
  return { name = name, level = level, jobs = math.max(score - level * LEVEL, 0) }
end

local function is_alive(model, worker)
  return (tonumber(redis.call('ZSCORE', key('workers', model), worker)) or 0) >= now
end

local function add_load(model, worker, jobs)
  redis.call('ZADD', key('loads', model), 'XX', 'INCR', jobs, worker)
end

-- The least busy workers that are at most at this level.
local function lightest(model, level, count)
  local found, workers = redis.call('ZRANGEBYSCORE', key('loads', model), '-inf', (level + 0.5) * LEVEL,
    'WITHSCORES', 'LIMIT', 0, count), {}
  for i = 1, #found, 2 do
    workers[#workers + 1] = worker_at(found[i], tonumber(found[i + 1]))
  end
  return workers
end

-- Returns false for one that has not taken an earlier wake-up. It gets no more until it claims.
local function wake(model, worker, jobs)
  local list = key(WAKE, worker)
  local since = redis.call('LINDEX', list, 0)
  if not since then
    redis.call('LPUSH', list, now)
    redis.call('PEXPIRE', list, 60 * 1000)
  elseif now - since > DEAF_AFTER then
    redis.call('ZADD', key('loads', model), 'XX', CLOSED * LEVEL, worker)
    return false
  end
  add_load(model, worker, jobs)
  return true
end

-- Wakes a worker for each of some jobs in the common pool, as far as any have room.
local function wake_for(queue, jobs, level)
  level = level or TAKES[queue.priority]
  for _, worker in ipairs(lightest(queue.model, level, math.min(jobs, MOST_WOKEN) + 1)) do
    if jobs > 0 and wake(queue.model, worker.name, 1) then
      jobs = jobs - 1
    end
  end
end
