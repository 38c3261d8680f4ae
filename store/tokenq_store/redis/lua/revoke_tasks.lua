#!lua flags=allow-oom
-- Celery's revoke. Calls off jobs, messages that are not jobs yet, and ones still to be sent.
-- Arguments: task ids.
-- Returns: for each that it came to, its job's state afterwards, or '' if there is no job.
--include finish
local REMEMBERED = 3 * 3600 -- seconds, as a Celery worker remembers a revoke

return for_each_argument(2, function(id)
  local model = redis.call('HGET', key('task', id), 'model')
  finish(id, 'cancelled')
  local state = load(id, 'state').state
  if model then
    redis.call('HSET', key('task', id), 'revoked', 1)
    redis.call('ZADD', key('inbox', model), 'XX', now, id)
    for _, priority in ipairs(PRIORITIES) do
      if redis.call('ZREM', key('overflow', queue_of(model, priority).name), id) == 1 then
        redis.call('ZADD', key('inbox', model), now, id)
      end
    end
  elseif not state then
    redis.call('SET', key('revoked', id), 1, 'EX', REMEMBERED)
  end
  return state
end)
