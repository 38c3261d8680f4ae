-- Keeps Redis under its maxmemory, if it has one. Only a submit is ever refused for memory.
--
-- Each job that has not ended has `reserved` the size of its result, and the hash `reserved` has
-- their sum. Logs are ten times that but do not last, so room is kept for only so many at once.
-- Should more pile up, those of ended jobs go early: `logs` holds them by when they would expire.
local SUBMIT_UP_TO, KEEP_LOGS_UP_TO = 0.9, 0.95 -- of maxmemory
local FOR_BUFFERS = 2 * CALL_BYTES -- of workers' connections and calls
local LOG_TIMES_RESULT = 10
local LEAST_FOR_LOGS, SHARE_FOR_LOGS = 256 * 1024 * 1024, 0.25
--include queue

-- maxmemory and the bytes in use, or nil if there is no limit or an ACL forbids INFO.
local function memory()
  local info = redis.pcall('INFO', 'memory')
  local function number(name)
    local _, last = info:find('\n' .. name .. ':', 1, true)
    return last and tonumber(info:match('^%d+', last + 1)) or 0
  end
  local limit = type(info) == 'string' and number('maxmemory') or 0
  if limit > 0 then
    return limit, number('used_memory') - number('mem_not_counted_for_evict')
  end
end

local function count_active_jobs()
  local count = redis.call('ZCARD', key('leases'))
  for _, model in ipairs(redis.call('HKEYS', key('models'))) do
    for _, priority in ipairs(PRIORITIES) do
      count = count + redis.call('ZCARD', queue_of(model, priority).waiting)
    end
  end
  return count
end

-- The account for one submit call, or nil if there is no limit.
local function open_account()
  local limit, used = memory()
  if limit then
    local sums = redis.call('HMGET', key('reserved'), 'bytes', 'jobs')
    local bytes, jobs = math.max(sums[1] or 0, 0), math.max(sums[2] or 0, 0)
    local active = count_active_jobs()
    if jobs > active then -- some were removed by hand, or ended by an older tokenq
      bytes, jobs = math.floor(bytes * active / jobs), active
    end
    return { limit = limit, used = used, bytes = bytes, jobs = jobs }
  end
end

-- Books a job that takes `stored` bytes now and `result` at its end, or returns a refusal.
local function reserve(account, stored, result)
  local results = account.bytes + result
  local for_logs = math.max(LEAST_FOR_LOGS, account.limit * SHARE_FOR_LOGS)
  local needed = account.used + stored + results + math.min(results * LOG_TIMES_RESULT, for_logs)
  if needed + FOR_BUFFERS > account.limit * SUBMIT_UP_TO then
    return { 'full', account.limit, account.used, account.jobs, tonumber(result) }
  end
  account.used, account.bytes, account.jobs = account.used + stored, results, account.jobs + 1
end

local function close_account(account)
  if account.jobs > 0 then
    redis.call('HSET', key('reserved'), 'bytes', account.bytes, 'jobs', account.jobs)
  end
end

local function release(reserved)
  redis.call('HINCRBY', key('reserved'), 'bytes', '-' .. reserved)
  if redis.call('HINCRBY', key('reserved'), 'jobs', '-1') <= 0 then
    redis.call('DEL', key('reserved'))
  end
end

local function offer_log(id, ms_left)
  if ms_left > 0 then
    redis.call('ZADD', key('logs'), now + ms_left * 1000, id)
    redis.call('PEXPIRE', key('logs'), ms_left, 'NX')
    redis.call('PEXPIRE', key('logs'), ms_left, 'GT')
  end
end

-- Spares the logs that are being read, and any that is its job's only output.
local function drop_logs_if_full()
  if redis.call('EXISTS', key('logs')) == 0 then
    return
  end
  prune(key('logs'), now)
  local limit, used = memory()
  local excess = limit and used - limit * KEEP_LOGS_UP_TO or 0
  for _, id in ipairs(excess > 0 and redis.call('ZRANGE', key('logs'), 0, 255) or {}) do
    if excess <= 0 or not has_budget() then
      return
    elseif redis.pcall('PUBSUB', 'NUMSUB', key(EVENTS, id))[2] == 0 then
      local job = load(id, 'base', 'parts', 'widest')
      redis.call('ZREM', key('logs'), id)
      if not job.base or job.parts or redis.call('HEXISTS', key('job', id), 'output') == 1 then
        local events = redis.call('XLEN', key('log', id))
        redis.call('UNLINK', key('log', id))
        excess = excess - 4096 - events * 128 - (job.parts or 0) * CALL_BYTES
        spend(job.widest or 0)
      end
    end
  end
end
