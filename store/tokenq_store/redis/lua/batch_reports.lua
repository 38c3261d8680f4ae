#!lua flags=no-writes
-- The reports of the batches that are running, up to a thousand.
--include stats
local reports = {}
for _, id in ipairs(redis.call('ZRANGEBYSCORE', key('stats', 'batches'), now, '+inf', 'LIMIT', 0, 1000)) do
  reports[#reports + 1] = redis.call('HGET', stats_key('batch', id), 'report') or nil
end
return reports
