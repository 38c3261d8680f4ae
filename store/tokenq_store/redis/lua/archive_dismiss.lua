#!lua flags=allow-oom
-- Lets a large job that was put back leave again, now that the client that asked has read it.
-- Arguments: job id.
--also without writes
--include archive
local job = load(ARGV[2], 'archived', 'key', 'parts_name', 'pieces')
if job.archived and (job.parts_name or job.pieces) and not config.disk_full then
  expire_record_at(job, (now + SECOND / 2) / 1000)
end
return 'dismissed'
