#!lua flags=allow-oom
-- Tells a wiped Redis that the fleet has an archive, so that no client takes its jobs for gone.
-- Arguments: the archive id that the caller last saw, or ''.
-- Returns: the id of the fleet's archive, or ''.
--include archive
if ARGV[2] ~= '' then
  redis.call('HSETNX', ARCHIVE, 'id', ARGV[2])
end
return archive().id or ''
