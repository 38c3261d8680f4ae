--include queue announce publish follow_up doubt

local function logged_events(id)
  local events = {}
  for i, entry in ipairs(redis.call('XRANGE', key('log', id), '-', '+')) do
    events[i] = entry[2][2]
  end
  return '[' .. table.concat(events, ',') .. ']'
end

local function logged_tokens(id)
  local last = redis.call('XREVRANGE', key('log', id), '+', '-', 'COUNT', 1)[1]
  return last and last[2][4] or 0
end

local function retain(job, state)
  local record = key('job', job.id)
  local result_ttl = job.result_ttl or config.result_ttl
  local log_ttl = job.log_ttl or config.log_ttl
  local gone = '+inf'
  if result_ttl ~= 'never' then
    gone, log_ttl = now + result_ttl * SECOND, math.min(log_ttl, result_ttl)
    redis.call('PEXPIRE', record, math.ceil(result_ttl * 1000))
    if job.key then
      redis.call('PEXPIRE', key('idempotency', job.key), math.ceil(result_ttl * 1000))
    end
  end
  redis.call('PEXPIRE', key('log', job.id), math.ceil(log_ttl * 1000))
  if state == 'failed' then
    redis.call('ZADD', key('failed'), gone, job.id)
  else -- only a failed job can be retried; a hash is enough to recognise a repeated submit
    redis.call('HSET', record, 'fingerprint', redis.sha1hex(job.request or ''))
    redis.call('HDEL', record, 'request')
  end
end

-- The one way in which a job ends. `output` is a JSON list of deltas; without it the output is
-- whatever the log holds. `failure` is JSON. Does nothing to a job that has already ended.
local function finish(id, state, output, failure)
  local job = load(id, 'state', 'base', 'model', 'priority', 'created', 'started', 'prefix',
    'worker', 'crashes', 'request', 'key', 'result_ttl', 'log_ttl', 'fence', unpack(FOLLOW_UP_FIELDS))
  redis.call('ZREM', key('leases'), id)
  redis.call('ZREM', key('deadlines'), id)
  if not is_active(job.state) then
    return
  end
  if job.state == 'queued' then
    local queue = queue_of(job.base, job.priority)
    dequeue(queue, job)
    match_markers(queue)
  end

  doubt_unless_held(id) -- its lease is gone by now, so only a worker's own ending is vouched for
  if job.fence and not output then -- its worker may yet report tokens that it had not published
    redis.call('HSET', key('job', id), 'last_fence', job.fence)
  end
  if state == 'cancelled' then
    redis.call('HSET', key('job', id), 'generated', logged_tokens(id))
  end
  output = state == 'cancelled' and '[]' or output or logged_events(id)
  local seq, done = publish_next(id,
    '"type":"done","status":"' .. state .. '"' .. (failure and ',"error":' .. failure or ''))
  redis.call('PUBLISH', key(DONE, id), done)
  redis.call('HSET', key('job', id), 'state', state, 'ended', now, 'seq', seq, 'output', output)
  if failure then
    redis.call('HSET', key('job', id), 'error', failure)
  end
  redis.call('HDEL', key('job', id), 'fence', 'prefix', 'size', 'sequences', 'due', 'deadline',
    'history')
  retain(job, state)

  follow_up(job) -- in the same atomic write, so that no crash can lose it
  redis.call('HINCRBY', key('counts', job.base), state, 1)
  announce_end(job, state, failure)
end

local function failure_of(code, message)
  return cjson.encode({ code = code, message = message })
end

local function expire(id)
  local started = redis.call('HEXISTS', key('job', id), 'started') == 1
  finish(id, 'expired', nil, failure_of('timeout',
    started and 'its timeout ran out before it finished' or 'its timeout ran out in the queue'))
end

-- For readers and claims, so that a timeout holds whether or not a worker is sweeping.
local function expire_if_due(id)
  local due = redis.call('HGET', key('job', id), 'due')
  if due and tonumber(due) <= now and not config.disk_full then
    expire(id)
    return true
  end
end
