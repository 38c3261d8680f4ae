#!lua flags=allow-oom
-- Records what became of messages that take_tasks.lua leased. Safe to repeat.
-- Arguments: model, then for each: id, and `adopted` with the message less its request, or
--   `refused` with the failure as JSON, or `later` with the Unix time at which it is due, or
--   `overflow` with the priority whose queue is full; and its tenant or ''.
--include finish
local model = ARGV[2]
local inbox = key('inbox', model)

for i = 3, #ARGV, 4 do
  local id, verdict, detail, tenant = unpack(ARGV, i, i + 3)
  local task = key('task', id)
  local taken, revoked, failure = unpack(redis.call('HMGET', task, 'taken', 'revoked', 'failure'))
  if verdict == 'adopted' and (revoked or failure or not taken) then
    finish(id, 'cancelled') -- it was called off while it was being submitted
  end
  if redis.call('ZREM', inbox, id) == 1 and taken then
    if tenant ~= '' then -- by which it is erased
      redis.call('HSET', task, 'tenant', tenant)
    end
    if verdict == 'adopted' then
      redis.call('HSET', task, 'message', detail)
      -- The same request may have had this id before, and then submitting changed nothing.
      if is_active(load(id, 'state').state) then
        redis.call('HSET', key('job', id), 'celery', 1)
      elseif redis.call('EXISTS', key('delivery', id)) == 0 then -- else its end has queued it
        queue_celery_report(id)
      end
    elseif verdict == 'refused' then
      redis.call('HSET', task, 'failure', detail)
      queue_celery_report(id)
    elseif revoked then
      redis.call('ZADD', inbox, now, id)
    elseif verdict == 'later' then
      redis.call('ZADD', inbox, detail * SECOND, id)
    else
      redis.call('ZADD', key('overflow', queue_of(model, detail).name), taken, id)
    end
  end
end
return 'settled'
