#!lua flags=allow-oom
-- Pauses or resumes a model's queue. While it is in the hash `paused`, no claim takes its jobs.
-- Arguments: any of its names, and `pause` or `resume`.
-- Returns: {`done`, the model}, or a refusal; see resolve.lua.
--include resolve loads
local name, action = ARGV[2], ARGV[3]

local model = name ~= '' and resolve(name)
if not model then
  return model_refusal(nil, name)
elseif action == 'pause' then
  redis.call('HSETNX', key('paused'), model.base, now)
  redis.call('SADD', key('paused', model.base), 1) -- for autoscalers, which only count members
elseif redis.call('HDEL', key('paused'), model.base) == 1 then
  redis.call('DEL', key('paused', model.base))
  for _, worker in ipairs(redis.call('ZRANGE', key('loads', model.base), 0, -1)) do
    wake(model.base, worker, 0)
  end
end
return { 'done', model.base }
