#!lua flags=allow-oom
-- Forgets a model, unless it has workers or waiting jobs.
-- Arguments: model, and `unproven` to forget it only if no worker has ever loaded it, or ''.
-- Returns: `forgotten`, `unknown` or `in_use`.
--include queue
local model, only_unproven = ARGV[2], ARGV[3] == 'unproven'

local kind = redis.call('HGET', key('models'), model)
if not kind then
  return 'unknown'
elseif count_workers(model) > 0 or (only_unproven and kind ~= '') then
  return 'in_use'
end
for _, priority in ipairs(PRIORITIES) do
  if redis.call('EXISTS', queue_of(model, priority).waiting) == 1 then
    return 'in_use'
  end
end
redis.call('HDEL', key('models'), model)
redis.call('DEL', key('counts', model))
local aliases = redis.call('HGETALL', key('aliases'))
for i = 1, #aliases, 2 do
  if aliases[i + 1] == model then
    redis.call('HDEL', key('aliases'), aliases[i])
  end
end
return 'forgotten'
