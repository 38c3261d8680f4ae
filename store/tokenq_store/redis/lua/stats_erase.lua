#!lua flags=allow-oom
-- Takes a tenant's name out of the last hour and the running batches. Its figures stay in OTHERS.
-- Arguments: tenant.
--include stats
local tenant = ARGV[2]

redis.call('SET', forgotten_key(tenant), 1, 'EX', 6 * STATS_SECONDS)
for step = step_at(now) - 2 * STATS_STEPS, step_at(now) do
  move_to_others(stats_key('tenant', step), tenant)
end
for _, id in ipairs(redis.call('ZRANGE', key('stats', 'batches'), 0, -1)) do
  if redis.call('HGET', stats_key('batch', id), 'tenant') == tenant then
    redis.call('DEL', stats_key('batch', id))
    redis.call('ZREM', key('stats', 'batches'), id)
  end
end
