#!lua flags=allow-oom
-- Says how far a running batch has come. That is shown for some seconds.
-- Arguments: an id for the batch, its tenant or '', its report as JSON.
--also without writes
--include stats
local id, tenant, report = unpack(ARGV, 2)
local SHOWN = 15 -- seconds
local running = key('stats', 'batches')

if not config.disk_full and redis.call('EXISTS', forgotten_key(tenant)) == 0 then
  redis.call('HSET', stats_key('batch', id), 'tenant', tenant, 'report', report)
  redis.call('EXPIRE', stats_key('batch', id), SHOWN)
  prune(running, now)
  redis.call('ZADD', running, now + SHOWN * SECOND, id)
  redis.call('EXPIRE', running, SHOWN)
end
