#!lua flags=allow-oom
-- Starts an archiver's turn at writing to the database. Safe to repeat.
--
-- The archiver holds the database's lock from before this call until it commits, so the writes
-- happen in the order in which they were handed out. The turn, which lasts until archive_release,
-- keeps a second archiver from doing the same work.
-- Arguments: archive id, a name for the turn, most deletes, most jobs.
-- Returns: {} if it is another's turn, else {the time, {id, version, ...} of deletes, {id, version,
--   millisecond at which it expires or -1} for each job to copy, {day, field, entry} of usage}.
--include archiver usage
local archive_id, turn, most_deletes, most_jobs = unpack(ARGV, 2)
local TURN_MILLISECONDS = 3000

if not attach(archive_id) or (redis.call('GET', TURN) or turn) ~= turn then
  return {}
end
redis.call('SET', TURN, turn, 'PX', TURN_MILLISECONDS)

local usage, is_taken = {}, {}
local is_erasing = redis.call('EXISTS', TO_ERASE) == 1

local function take_entry(day, field, entry)
  local waits = is_erasing and redis.call('ZSCORE', TO_ERASE, field:match('^%S*')) -- its old rows go first
  if entry and not (is_taken[field] or waits) then
    usage[#usage + 1], is_taken[field] = { tonumber(day), field, entry }, true
  end
end

local deletes, jobs = redis.call('ZRANGE', TO_DELETE, 0, most_deletes - 1, 'WITHSCORES'), {}
-- All deletes go first, as a deleted job's id may have been used again.
if redis.call('ZCARD', TO_DELETE) == #deletes / 2 then
  local waiting = redis.call('ZRANGE', TO_COPY, 0, most_jobs - 1, 'WITHSCORES')
  for i = 1, #waiting, 2 do
    jobs[#jobs + 1] = { waiting[i], waiting[i + 1], redis.call('PEXPIRETIME', key('job', waiting[i])) }
    local job = load(waiting[i], 'tenant', 'model', 'created', 'ended')
    if job.ended then -- so that no job is archived and not counted
      local day, field = entry_of(job, true)
      take_entry(day, field, redis.call('HGET', usage_key(day), field))
    end
  end
end

-- And others, such as those of deleted jobs and of batches' rows.
local room = tonumber(most_jobs)
for _, day in ipairs(redis.call('ZRANGE', usage_key('days'), 0, -1)) do
  local some = redis.call('HRANDFIELD', usage_key(day), room, 'WITHVALUES')
  if #some == 0 and room > 0 then
    redis.call('ZREM', usage_key('days'), day)
  end
  for i = 1, #some, 2 do
    take_entry(day, some[i], some[i + 1])
  end
  room = room - #some / 2
end
return { now, deletes, jobs, usage }
