-- Keeps Redis under its maxmemory, if it has one.
--
-- Each job that has not ended has `reserved` the size of its result, and the hash `reserved` has
-- their sum. Logs are ten times that but do not last, so room is kept for only so many at once.
-- Should more pile up, those of ended jobs go early: `logs` holds them by when they would expire.
-- In a fleet with an archive, results do not last either. Should more of those pile up than there
-- is room for, as the archiver is away, the jobs of an `overbooked` Redis wait to be claimed.
-- The last tenth of the room is for the tenants that have little in Redis, so none shuts others out.
local SUBMIT_UP_TO, KEEP_LOGS_UP_TO = 0.9, 0.95 -- of maxmemory
local FOR_BUFFERS = 2 * CALL_BYTES -- of workers' connections and calls
local LOG_TIMES_RESULT = 10
local LEAST_FOR_LOGS, SHARE_FOR_LOGS = 256 * 1024 * 1024, 0.25
local SHARE_FOR_RESULTS = 0.25 -- with an archive
local LOG_STAYS = 60 * SECOND -- after its job's end, even if a submit wants its room
local ACCOUNT_HOLDS, AMPLE_SHARE = SECOND / 100, 0.1
--include queue archive footprint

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

-- Removes logs of ended jobs that are at least so old, oldest first. Returns about the bytes freed.
-- Spares the logs that are being read, and any that is its job's only output.
local function drop_logs(bytes, age)
  local freed = 0
  for _, id in ipairs(bytes > 0 and has_budget() and redis.call('ZRANGE', key('logs'), 0, 255) or {}) do
    local job = load(id, 'base', 'ended', 'parts', 'widest')
    if freed >= bytes or not has_budget() or now - (job.ended or 0) < age then
      break
    elseif redis.pcall('PUBSUB', 'NUMSUB', key(EVENTS, id))[2] == 0 then
      redis.call('ZREM', key('logs'), id)
      if not job.base or job.parts or redis.call('HEXISTS', key('job', id), 'output') == 1 then
        local events = redis.call('XLEN', key('log', id))
        redis.call('UNLINK', key('log', id))
        freed = freed + (events > 0 and 4096 or 0) + events * 128 + (job.parts or 0) * CALL_BYTES
      end
    end
    spend(512 + (job.widest or 0))
  end
  return freed
end

-- The account for one submit call, or nil if there is no limit. INFO costs as much as a submit, so
-- while there is ample room, the account of the call before holds for a moment.
local function open_account()
  local bytes, jobs, holds_until, limit, used, its_history = unpack(redis.call('HMGET',
    key('reserved'), 'bytes', 'jobs', 'holds_until', 'limit', 'used', 'history'))
  bytes, jobs = math.max(bytes or 0, 0), math.max(jobs or 0, 0)
  local left = (holds_until or 0) - now
  if left <= 0 or left > ACCOUNT_HOLDS then -- the latter if the clock was set back
    limit, used = memory()
    if not limit then
      return
    end
    local active = count_active_jobs()
    if jobs > active then -- some were removed by hand, or ended by an older tokenq
      bytes, jobs = math.floor(bytes * active / jobs), active
    end
    holds_until, its_history = now + ACCOUNT_HOLDS, history()
    redis.call('HSET', key('reserved'), 'limit', limit, 'history', its_history)
  end
  return { bytes = bytes, jobs = jobs, holds_until = holds_until, limit = tonumber(limit),
    used = tonumber(used), history = its_history }
end

-- Books a job that takes `stored` bytes now and `result` at its end, or returns a refusal.
local function reserve(account, stored, result, tenant, only_asks)
  local results = account.bytes + result
  local for_logs = math.max(LEAST_FOR_LOGS, account.limit * SHARE_FOR_LOGS)
  local for_results = math.max(result, account.limit * SHARE_FOR_RESULTS)
  local is_overbooked = results > for_results and archive().id
  local excess = account.used + stored + (is_overbooked and for_results or results)
    + math.min(results * LOG_TIMES_RESULT, for_logs) + FOR_BUFFERS - account.limit * SUBMIT_UP_TO
  if excess > -account.limit * AMPLE_SHARE then
    local own = tenant ~= '' and footprint_of(tenant) or 0
    local to_spare = own > 0 and math.min(4 * (own + stored + result), account.limit * AMPLE_SHARE) or 0
    local freed = drop_logs(excess + to_spare, LOG_STAYS)
    account.used, account.holds_until = account.used - freed, 0
    if excess > freed then
      local alone = stored + result + math.min(result * LOG_TIMES_RESULT, for_logs) + FOR_BUFFERS
      return { 'full', account.limit, account.used, account.jobs, tonumber(result),
        alone > account.limit * SUBMIT_UP_TO and 1 or 0 }
    elseif excess + to_spare > freed then
      return { 'limit', 'memory', own, 0 }
    end
  end
  if only_asks then
    return
  elseif tenant ~= '' then
    add_footprint(tenant, 'inf', stored + result)
  end
  account.is_overbooked = account.is_overbooked or is_overbooked
  account.used, account.bytes, account.jobs = account.used + stored, results, account.jobs + 1
end

local function close_account(account)
  if account.jobs > 0 then
    redis.call('HSET', key('reserved'), 'bytes', account.bytes, 'jobs', account.jobs,
      'holds_until', account.holds_until, 'used', account.used)
  else
    redis.call('DEL', key('reserved'))
  end
  if account.is_overbooked then
    redis.call('HSET', key('reserved'), 'overbooked', 1)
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

-- Returns whether jobs have to wait until the archiver has made room.
local function make_room()
  if redis.call('EXISTS', key('logs'), key('reserved')) == 0 then
    return false
  end
  prune(key('logs'), now)
  local limit, used = memory()
  local excess = limit and used - limit * KEEP_LOGS_UP_TO or 0
  return excess > drop_logs(excess, 0) and redis.call('EXISTS', TO_COPY) == 1
    and redis.call('HEXISTS', key('reserved'), 'overbooked') == 1
end
