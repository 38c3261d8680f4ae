-- What must follow a job's end: its webhook, and its outcome for Celery. Each has its own copy of
-- what it needs, as the job may be deleted or expire first. deliveries.lua removes the copies.
local ABANDONED = 7 * 86400 * SECOND -- a delivery that no worker takes up

-- `name` is `webhook:<endpoint>@<model>` or `celery:<model>`, or the kind alone for unsorted ones.
local function delivery_queue(name)
  return key('outbox', name)
end

local function copy_record(id, name, ...)
  local copy = key('delivery', name)
  redis.call('UNLINK', copy)
  for field, value in pairs(load(id, 'format', 'state', 'base', 'model', 'priority', 'crashes',
    'metadata', 'error', 'created', 'started', 'first_token', 'ended', ...)) do
    if value then
      redis.call('HSET', copy, field, value)
    end
  end
  redis.call('PEXPIRE', copy, ABANDONED / 1000)
end

local function queue_webhook(id)
  local job = load(id, 'webhook', 'base', 'state', 'ended')
  if job.webhook and job.ended then
    local queue = delivery_queue('webhook:' .. job.webhook .. '@' .. job.base)
    local entry = table.concat({ id, job.state, job.ended }, ' ')
    redis.call('ZREMRANGEBYSCORE', queue, '-inf', now - ABANDONED)
    redis.call('ZADD', queue, 'NX', now, entry)
    redis.call('PEXPIRE', queue, ABANDONED / 1000)
    copy_record(id, entry)
  end
end

local function queue_celery_report(id)
  if redis.call('EXISTS', key('task', id)) == 1 then
    redis.call('ZADD', delivery_queue('celery'), 'NX', now, id)
    copy_record(id, id, 'progress', 'output', 'generated')
  end
end

local FOLLOW_UP_FIELDS = { 'webhook', 'celery' }

-- For a job that has just ended, loaded with those fields.
local function follow_up(job)
  if job.webhook then
    queue_webhook(job.id)
  end
  if job.celery then
    queue_celery_report(job.id)
  end
end
