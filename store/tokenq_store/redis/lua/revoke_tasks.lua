#!lua flags=allow-oom
-- Calls off plain Celery tasks: jobs, messages that are not jobs yet, and ones still to be sent.
-- Arguments: task ids.
--include finish
local REMEMBERED = 3 * 3600 -- seconds, as a Celery worker remembers a revoke

for i = 2, #ARGV do
  local id = ARGV[i]
  local model = redis.call('HGET', key('task', id), 'model')
  if model then
    redis.call('HSET', key('task', id), 'revoked', 1)
    finish(id, 'cancelled')
    redis.call('ZADD', key('inbox', model), 'XX', now, id)
    for _, priority in ipairs(PRIORITIES) do
      if redis.call('ZREM', key('overflow', queue_of(model, priority).name), id) == 1 then
        redis.call('ZADD', key('inbox', model), now, id)
      end
    end
  elseif redis.call('EXISTS', key('job', id)) == 0 then
    redis.call('SET', key('revoked', id), 1, 'EX', REMEMBERED)
  end
end
return 'revoked'
