#!lua flags=allow-oom
-- One step of erasing what a tenant has left in Redis. Safe to repeat.
-- Arguments: the step, the tenant, and a cursor that is at first 0. The steps are `archive`, which
--   leaves word for the archivers; `jobs`, with their deliveries and Celery tasks; `logs`, of
--   archived jobs; `usage`, a day at a time; and `counters`.
-- Returns: the step's next cursor, or 0.
--include delete usage
local step, tenant, cursor = unpack(ARGV, 2)
local steps, erasers = {}, {}

function steps.archive()
  if has_archive() then
    redis.call('ZADD', TO_ERASE, now, tenant)
  end
end

-- Its producer learns that it was revoked, and no more.
local function revoke_task(id)
  if redis.call('EXISTS', key('task', id)) == 1 then
    redis.call('HSET', key('task', id), 'revoked', 1, 'failure', failure_of('revoked', 'erased'))
    redis.call('HDEL', key('task', id), 'tenant')
  end
end

function erasers.job(id)
  if tenant_of(load(id, 'tenant')) == tenant then
    if is_active(load(id, 'state').state) and load(id, 'celery').celery then
      revoke_task(id)
      redis.call('ZADD', delivery_queue('celery'), 'NX', now, id)
    end
    redis.call('HDEL', key('job', id), unpack(FOLLOW_UP_FIELDS))
    delete(id)
  end
end

function erasers.delivery(entry)
  local copy = key('delivery', entry)
  local named, webhook, base = unpack(redis.call('HMGET', copy, 'tenant', 'webhook', 'base'))
  if tenant_of({ id = entry, tenant = named }) == tenant then
    redis.call('UNLINK', copy)
    if webhook then
      redis.call('ZREM', webhook_queue(webhook, base), entry)
    else
      revoke_task(entry)
      remove(entry .. REMOVED)
    end
  end
end

function erasers.task(id) -- one that waits to become a job
  local named, model = unpack(redis.call('HMGET', key('task', id), 'tenant', 'model'))
  if named == tenant and not load(id, 'state').state then
    revoke_task(id)
    redis.call('HSET', key('task', id), 'message', '')
    redis.call('ZREM', key('inbox', model), id)
    for _, priority in ipairs(PRIORITIES) do
      redis.call('ZREM', key('overflow', queue_of(model, priority).name), id)
    end
    redis.call('ZADD', delivery_queue('celery'), 'NX', now, id)
  end
end

-- No index is kept for something so rare. A page that outlasts the budget is scanned again.
function steps.jobs()
  local found = redis.call('SCAN', cursor == 'again' and 0 or cursor, 'MATCH', key('*'),
    'COUNT', 1000, 'TYPE', 'hash')
  for _, name in ipairs(found[2]) do
    local kind, rest = name:match('^(%a+):(.*)', #config.prefix + 2)
    if erasers[kind] then
      erasers[kind](rest)
    end
    if not has_budget() then
      return cursor == '0' and 'again' or cursor
    end
  end
  return found[1]
end

function steps.logs()
  local logs = redis.call('ZPOPMIN', logs_of(tenant), 500)
  for i = 1, #logs, 2 do
    if tonumber(logs[i + 1]) > now and not load(logs[i], 'state').state then
      remove(logs[i])
    end
  end
  return #logs > 0 and 1
end

function steps.usage()
  local first, place = cursor:match('^(%d+) ?(%d*)')
  local day = redis.call('ZRANGEBYSCORE', usage_key('days'), first, '+inf', 'LIMIT', 0, 1)[1]
  if day then
    local found = redis.call('HSCAN', usage_key(day), day == first and place ~= '' and place or 0,
      'MATCH', tenant .. ' *', 'COUNT', 2000)
    for i = 1, #found[2], 2 do
      redis.call('HDEL', usage_key(day), found[2][i])
    end
    return found[1] == '0' and tostring(day + 1) or day .. ' ' .. found[1]
  end
end

function steps.counters()
  redis.call('UNLINK', key('meter', tenant), key('bytes', tenant))
  for _, period in ipairs({ 'day:' .. TODAY, 'day:' .. TODAY - 1, 'month:' .. first_of_month(TODAY),
    'month:' .. first_of_month(TODAY - 1) }) do
    redis.call('HDEL', key('spent', period), tenant, tenant .. ' stored')
  end
  for _, model in ipairs(redis.call('HKEYS', key('models'))) do
    for _, priority in ipairs(PRIORITIES) do
      redis.call('ZREM', key('served', queue_of(model, priority).name), tenant)
    end
  end
end

return tostring(steps[step]() or 0)
