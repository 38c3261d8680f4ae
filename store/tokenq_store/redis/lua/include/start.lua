-- Gives a waiting job to a worker.
--include announce doubt ahead needs
local START_COST = 2048
local START_FIELDS = { 'state', 'priority', 'started', 'size', 'sequences', 'crashes', 'progress',
  'due', 'deadline', 'history', 'runs', 'cached' }
for _, fields in ipairs({ QUEUE_FIELDS, NEED_FIELDS }) do
  for _, field in ipairs(fields) do
    START_FIELDS[#START_FIELDS + 1] = field
  end
end

-- Completes the log of a job that has run before. Returns false if that takes another call.
local function prepare(job)
  if job.started then
    doubt_unless_held(job)
    if not catch_up(job.id) then
      return false
    end
    job.progress = load(job.id, 'progress').progress
  end
  return true
end

-- Returns the seq of its last event, and `new` or `resumed`.
local function start(job, worker, fence)
  local record = key('job', job.id)
  doubt_unless_held(job)
  redis.call('HSET', record, 'state', 'running', 'fence', fence, 'worker', worker,
    job.started and 'resumed' or 'started', now)
  redis.call('HDEL', record, 'pool', 'cached')
  redis.call('ZADD', key('leases'), now + config.lease * SECOND, job.id)
  announce('received', job.id, worker, describe_task(job))
  announce('started', job.id, worker, {})
  if job.started then
    local seq = redis.call('XLEN', key('log', job.id))
    if seq == 0 then -- evicted or deleted
      doubt(job.id, now)
    end
    return seq, 'resumed'
  elseif job.runs then -- it starts again from nothing
    redis.call('HSET', record, 'resumed', now)
  end
  if job.deadline then -- the queue timeout no longer applies
    redis.call('HSET', record, 'due', job.deadline)
    redis.call('ZADD', key('deadlines'), job.deadline, job.id)
  elseif job.due then
    redis.call('HDEL', record, 'due')
    redis.call('ZREM', key('deadlines'), job.id)
  end
  return publish_next(job.id, '"type":"started"'), 'new'
end
