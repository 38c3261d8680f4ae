#!lua flags=allow-oom
-- Makes the fleet one without an archive, unless an archiver is up. Safe to repeat.
-- Returns: `forgotten` or `in_use`.
--include archiver
if #live_archivers() > 0 and archiver_listens() then
  return 'in_use'
end
-- The deletes stay, as the archive may be taken up again.
redis.call('UNLINK', ARCHIVE, NAMES, QUESTIONS, TO_COPY, ERASED, LEAVING, REPORTS)
redis.call('HSET', ARCHIVE, 'id', '') -- or the workers would take it for a wipe; see archive_remind.lua
return 'forgotten'
