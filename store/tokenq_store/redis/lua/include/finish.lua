--include queue loads announce log output follow_up doubt archive limits traces
local FINISH_COST = 4096
local SHORT_LOG = 2048 -- events
local WORTH_FOLDING = 16

-- What a job that ends without an output has published, if that is little enough to copy here.
local function output_from_log(job)
  local length = redis.call('XLEN', key('log', job.id))
  local events, more = {}, length > 0
  local tiny = length < WORTH_FOLDING and not job.widest
  if more and (tiny or length < SHORT_LOG and has_budget()) then
    events, more = read_log(job, 1, SHORT_LOG)
  end
  if more or length >= WORTH_FOLDING then
    redis.call('ZADD', key('unfolded'), now, job.id)
  end
  return not more and '[' .. table.concat(events, ',') .. ']'
end

local function retain(job, state, output)
  local record = key('job', job.id)
  local result_ttl, gone = job.result_ttl or config.result_ttl, '+inf'
  if result_ttl ~= 'never' then
    local ms = math.ceil(result_ttl * 1000)
    gone = now + result_ttl * SECOND
    redis.call('PEXPIRE', record, ms)
    if job.key then
      redis.call('PEXPIRE', key('idempotency', job.key), ms)
    end
    if not output then
      redis.call('PEXPIRE', key('log', job.id), ms)
      redis.call('HSET', record, 'expires', math.ceil(gone))
    end
  end
  local log_ms = output and expire_log(job)
  if job.reserved then
    release(job.reserved)
    if log_ms then
      offer_log(job.id, log_ms)
    end
  end
  if state == 'failed' then
    redis.call('ZADD', key('failed'), gone, job.id)
  elseif not job.fingerprint then -- an older client submitted it
    local request = redis.call('HGET', record, 'request') or ''
    redis.call('HSET', record, 'fingerprint', redis.sha1hex(request))
    spend(2 * #request)
  end
  if state ~= 'failed' and not archive().keep_requests then
    drop_field(job, 'request') -- only a failed job can be retried
  end
  if job.footprint then
    keep_footprint(job, output and #output or job.reserved, result_ttl)
  end
end

-- The one way in which a job ends. `output` is a JSON list of deltas; without it the output is
-- whatever the log holds. `failure` is JSON. Does nothing to a job that has already ended.
local function finish(id, state, output, failure)
  local record = key('job', id)
  local job = load(id, 'state', 'base', 'model', 'priority', 'created', 'started', 'prefix', 'size',
    'worker', 'crashes', 'fingerprint', 'key', 'result_ttl', 'log_ttl', 'fence', 'history',
    'widest', 'reserved', 'tenant', 'pool', 'progress', 'holds', 'spare', 'charged', 'footprint',
    'trace', 'pieces', unpack(FOLLOW_UP_FIELDS))
  spend(FINISH_COST + (job.size or 0) / 2) -- freeing a request takes time too
  redis.call('ZREM', key('leases'), id)
  redis.call('ZREM', key('deadlines'), id)
  if not is_active(job.state) then
    return
  elseif job.state == 'queued' then
    dequeue(queue_of(job.base, job.priority), job)
  else
    add_load(job.base, job.worker, -1)
  end

  doubt_unless_held(job) -- its lease is gone by now, so only a worker's own ending is vouched for
  job.itemized = archive().id
  if job.fence and not output then -- its worker may yet report tokens that it had not published
    redis.call('HSET', record, 'last_fence', job.fence, unpack(job.itemized and { 'itemized', 1 } or {}))
  end
  local generated = logged_tokens(id)
  if not output then
    redis.call('HSET', record, 'generated', generated)
  end
  output = state == 'cancelled' and '[]' or output or output_from_log(job)
  local seq, done = publish_next(id,
    '"type":"done","status":"' .. state .. '"' .. (failure and ',"error":' .. failure or ''))
  redis.call('PUBLISH', key(DONE, id), done)
  job.ended = now
  redis.call('HSET', record, 'state', state, 'ended', now, 'seq', seq,
    output and 'output' or 'format', output or FORMAT)
  if failure then
    redis.call('HSET', record, 'error', failure)
  end
  redis.call('HDEL', record, 'fence', 'prefix', 'size', 'sequences', 'due', 'deadline', 'history',
    'reserved', 'pool', 'formatter', 'strikes', 'reached', 'holds', 'spare', 'charged', 'allowance')
  count_usage(job, generated)
  redis.call('UNLINK', key('ahead', id))
  retain(job, state, output)

  follow_up(job) -- in the same atomic write, so that no crash can lose it
  if job.trace then
    leave_story(id, generated)
  end
  copy_later(id)
  redis.call('HINCRBY', key('counts', job.base), state, '1')
  announce_end(job, state, failure)
end

local function failure_of(code, message)
  return cjson.encode({ code = code, message = message })
end

-- For a job that is `due`.
local function expire(id)
  local job = load(id, 'started')
  finish(id, 'expired', nil, failure_of('timeout', job.started
    and 'its timeout ran out before it finished' or 'its timeout ran out in the queue'))
end

-- For readers and claims, so that a timeout holds whether or not a worker is sweeping.
local function expire_if_due(job) -- loaded with its `due`
  if job.due and tonumber(job.due) <= now and not config.disk_full then
    expire(job.id)
    return true
  end
end
