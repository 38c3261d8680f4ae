#!lua flags=allow-oom
-- Starts an archiver's turn at writing to the database. Safe to repeat.
--
-- The archiver holds the database's lock from before this call until it commits, so the writes
-- happen in the order in which they were handed out. The turn, which lasts until archive_release,
-- keeps a second archiver from doing the same work.
-- Arguments: archive id, a name for the turn, most deletes, most jobs.
-- Returns: {} if it is another's turn, else {the time, {id, version, ...} of deletes, {id, version,
--   millisecond at which it expires or -1} for each job to copy}.
--include archiver
local archive_id, turn, most_deletes, most_jobs = unpack(ARGV, 2)
local TURN_MILLISECONDS = 3000

if not attach(archive_id) or (redis.call('GET', TURN) or turn) ~= turn then
  return {}
end
redis.call('SET', TURN, turn, 'PX', TURN_MILLISECONDS)

local deletes, jobs = redis.call('ZRANGE', TO_DELETE, 0, most_deletes - 1, 'WITHSCORES'), {}
-- All deletes go first, as a deleted job's id may have been used again.
if redis.call('ZCARD', TO_DELETE) == #deletes / 2 then
  local waiting = redis.call('ZRANGE', TO_COPY, 0, most_jobs - 1, 'WITHSCORES')
  for i = 1, #waiting, 2 do
    jobs[#jobs + 1] = { waiting[i], waiting[i + 1], redis.call('PEXPIRETIME', key('job', waiting[i])) }
  end
end
return { now, deletes, jobs }
