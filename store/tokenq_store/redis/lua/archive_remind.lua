#!lua flags=allow-oom
-- A worker's or gateway's part in the archive's upkeep. It tells a wiped Redis that the fleet has an
-- archive, so that no client takes its jobs and tenants for gone.
-- Arguments: the archive id that the caller last saw, or ''.
-- Returns: the id of the fleet's archive, or ''.
--include archive
if ARGV[2] ~= '' then
  redis.call('HSETNX', ARCHIVE, 'id', ARGV[2])
end
-- With no archiver for long, results expire while they wait. So does their place in line.
for _ = 1, 1000 do
  local first = archive().id and redis.call('ZRANGE', TO_COPY, 0, 0)[1]
  if not first or redis.call('EXISTS', key('job', first)) == 1 then
    break
  end
  redis.call('ZREM', TO_COPY, first)
end
return archive().id or ''
