#!lua flags=no-writes
-- How the archive is doing.
-- Arguments: a deleted job's id, if one is of interest.
-- Returns: {} if the fleet has none, else {{name, problem} for each archiver, jobs to copy, jobs to
--   delete, microseconds that the oldest has waited, jobs copied, 1 once the jobs from before the
--   first archiver have been found, 1 if that job has yet to be removed from it, tenants to
--   copy, tenants to erase, 1 if Redis may lack some of its tenants, days with usage to copy}.
--include usage
local deleted_id = ARGV[2] or ''

local archivers = live_archivers()
if not has_archive() and #archivers == 0 then
  return {}
end
local oldest = now
for _, list in ipairs({ TO_COPY, TO_DELETE }) do
  oldest = math.min(oldest, redis.call('ZRANGE', list, 0, 0, 'WITHSCORES')[2] or now)
end
return { archivers, redis.call('ZCARD', TO_COPY), redis.call('ZCARD', TO_DELETE), now - oldest,
  tonumber(redis.call('HGET', ARCHIVE, 'stored')) or 0, redis.call('HEXISTS', ARCHIVE, 'scanned'),
  redis.call('ZSCORE', TO_DELETE, deleted_id) and 1 or 0, redis.call('HLEN', CHANGED_TENANTS),
  redis.call('ZCARD', TO_ERASE), redis.call('HGET', ARCHIVE, 'tenants_history') == history() and 0 or 1,
  redis.call('ZCARD', usage_key('days')) }
