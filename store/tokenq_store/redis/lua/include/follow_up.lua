-- What must follow a job's end: its webhook, and its outcome for Celery. Each has its own copy of
-- what it needs, as the job may be deleted or expire first. deliveries.lua removes the copies.
local ABANDONED = 7 * 86400 * SECOND -- a delivery that no worker takes up

-- `name` is `webhook:<endpoint>@<model>` or `celery:<model>`, or the kind alone for unsorted ones.
local function delivery_queue(name)
  return key('outbox', name)
end

local function copy_record(id, copy, fields)
  redis.call('UNLINK', copy)
  for field, value in pairs(load(id, unpack(words(fields)))) do
    if value then
      spend(#value + 128)
      redis.call('HSET', copy, field, value)
    end
  end
  redis.call('PEXPIRE', copy, ABANDONED / 1000)
end

local function webhook_queue(endpoint, model)
  return delivery_queue('webhook:' .. endpoint .. '@' .. model)
end

local function webhook_entry(job)
  return webhook_queue(job.webhook, job.base), table.concat({ job.id, job.state, job.ended }, ' ')
end

local function queue_webhook(id)
  local job = load(id, 'webhook', 'base', 'state', 'ended')
  if job.webhook and job.ended then
    local queue, entry = webhook_entry(job)
    prune(queue, now - ABANDONED)
    redis.call('ZADD', queue, 'NX', now, entry)
    redis.call('PEXPIRE', queue, ABANDONED / 1000)
    copy_record(id, key('delivery', entry), INFO_FIELDS .. ' webhook')
  end
end

local function queue_celery_report(id)
  if redis.call('EXISTS', key('task', id)) == 1 then
    redis.call('ZADD', delivery_queue('celery'), 'NX', now, id)
    copy_record(id, key('delivery', id), RESULT_FIELDS)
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

-- For a job that an older tokenq ended, whose deliveries have no copies and read its record.
local function copy_for_older_follow_up(id)
  local job = load(id, 'webhook', 'base', 'state', 'ended')
  if job.webhook then
    local queue, entry = webhook_entry(job)
    if redis.call('ZREM', delivery_queue('webhook'), id) == 1 or redis.call('ZSCORE', queue, entry) then
      queue_webhook(id)
    end
  end
  if redis.call('EXISTS', key('task', id)) > redis.call('EXISTS', key('delivery', id)) then
    copy_record(id, key('delivery', id), RESULT_FIELDS)
  end
end

-- For a job that is about to be removed. An output that was too large to copy goes to an id that no
-- job can have. Returns whether it did.
local function keep_for_follow_up(job)
  local copy, kept = key('delivery', job.id), job.id .. REMOVED
  if job.celery and redis.call('HGET', copy, 'ended') == job.ended
    and redis.call('HEXISTS', copy, 'output') == 0 then
    copy_record(job.id, key('job', kept), 'ended seq widest parts parts_name')
    if not job.parts then
      redis.pcall('RENAME', key('log', job.id), key('log', kept))
    end
    local output = job.parts and key('output', job.parts_name) or key('log', kept)
    redis.call('PEXPIRE', output, ABANDONED / 1000)
    return true
  end
end
