-- Celery task events, for Flower. They are sent by the script that changes the state, so they are
-- true also for jobs that no worker holds. `fields` never carries users' text.
local function announce(kind, id, worker, fields)
  fields.type, fields.uuid, fields.timestamp = 'task-' .. kind, id, now / SECOND
  fields.hostname = worker or 'queue@' .. config.prefix
  if kind == 'started' then
    fields.exception = cjson.null -- why it was handed back no longer holds
  elseif kind == 'failed' or kind == 'revoked' then
    -- Celery reports these for a success only, and has one state for cancelled and expired.
    local job = load(id, 'state', 'started')
    fields.result, fields.runtime = job.state, job.started and (now - job.started) / SECOND or nil
  end
  -- pcall: an ACL that forbids Celery's channel must not cost a job.
  redis.pcall(
    'PUBLISH',
    '/' .. config.db .. '.celeryev/task.' .. kind,
    '{"content-type":"application/json","content-encoding":"utf-8","headers":{},"properties":'
      .. '{"delivery_tag":"' .. id .. '","delivery_info":{"exchange":"celeryev"}},"body":'
      .. cjson.encode(cjson.encode(fields)) .. '}'
  )
end

local function describe_task(job)
  return {
    name = TASK_NAME,
    args = '()',
    kwargs = 'model=' .. job.model .. ', priority=' .. job.priority,
    retries = tonumber(job.crashes) or 0,
  }
end

local function announce_end(job, state, failure)
  local fields = describe_task(job)
  if state == 'completed' or state == 'stopped' then
    fields.result, fields.runtime = state, (now - (job.started or now)) / SECOND
    announce('succeeded', job.id, job.worker, fields)
  elseif state == 'failed' then
    fields.exception = cjson.decode(failure).code
    announce('failed', job.id, job.worker, fields)
  else
    fields.terminated, fields.expired = job.state == 'running', state == 'expired'
    announce('revoked', job.id, job.worker, fields)
  end
end
