#!lua flags=allow-oom
-- Forgets a model or one of its other names, unless a worker or a job has it.
-- Arguments: the name, `unproven` to forget it only if no worker has ever loaded it or '', and the
--   set and cursor at which to go on looking for its jobs, at first 1 and 0.
-- Returns: `forgotten`, `unknown` or `in_use`; or {set, cursor} to be called again.
--include needs
local name, only_unproven, set, cursor = ARGV[2], ARGV[3] == 'unproven', tonumber(ARGV[4]), ARGV[5]

local kind = redis.call('HGET', key('models'), name)
local model = kind and name or redis.call('HGET', key('aliases'), name)
if not model then
  return 'unknown'
elseif only_unproven and kind ~= '' then
  return 'in_use'
end
for _, worker in ipairs(redis.call('ZRANGEBYSCORE', key('workers', model), now, '+inf')) do
  if kind or not lacks(model, worker, 'model ' .. name) then
    return 'in_use'
  end
end

-- Running jobs first: with no worker, they can only move from there to a queue.
local sets = { key('leases') }
for _, priority in ipairs(PRIORITIES) do
  sets[#sets + 1] = queue_of(model, priority).waiting
end
while sets[set] do
  local found = redis.call('ZSCAN', sets[set], cursor, 'COUNT', 1000)
  for i = 1, #found[2], 2 do
    local job = load(found[2][i], 'base', 'model')
    if job.base == model and (kind or job.model == name) then
      return 'in_use'
    end
  end
  cursor = found[1]
  if cursor ~= '0' then
    return { set, cursor }
  end
  set = set + 1
end

if not kind then
  redis.call('HDEL', key('aliases'), name)
  return 'forgotten'
end
redis.call('HDEL', key('models'), model)
redis.call('HDEL', key('paused'), model)
redis.call('DEL', key('counts', model), key('offered', model), key('paused', model), key('running', model))
for _, priority in ipairs(PRIORITIES) do -- or it would keep the name of a tenant that is erased
  redis.call('UNLINK', key('served', queue_of(model, priority).name))
end
local aliases = redis.call('HGETALL', key('aliases'))
for i = 1, #aliases, 2 do
  if aliases[i + 1] == model then
    redis.call('HDEL', key('aliases'), aliases[i])
  end
end
return 'forgotten'
