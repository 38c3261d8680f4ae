#!lua flags=allow-oom
-- One step of bringing Redis in line with the archive. Safe to repeat, and for several archivers.
--
-- It scans for ended jobs that nobody put down for copying: those from before the first archiver,
-- and those that an older version ended. And it takes the archive's names, page by page, whenever
-- Redis may have lost some. It also removes the large jobs that are due to leave.
-- Arguments: archive id; then, with a page of names: the id that it follows, the id at which it
--   ends or '' if it is the last, and {names, expiry} of each job as JSON.
-- Returns: {1 if there is more to do or 0, the id that the next page of names follows, if one is due}.
--include archiver remove
local archive_id, page_follows, page_ends, page = unpack(ARGV, 2)
local SCAN_EVERY, AT_ONCE = 600 * SECOND, 1000
local RECORD = key('job', '')

if not attach(archive_id) then
  return { 0 }
end
if redis.call('HGET', ARCHIVE, 'history') ~= history() then
  redis.call('HSET', ARCHIVE, 'history', history(), 'names_after', '')
  redis.call('HDEL', ARCHIVE, 'has_names')
end

if page and redis.call('HGET', ARCHIVE, 'names_after') == page_follows then
  for _, job in ipairs(cjson.decode(page)) do
    local known = tonumber(redis.call('HGET', NAMES, name_hash(job[1]))) or 0
    if known >= 0 and (known < tonumber(job[2]) or job[2] == '-1') then -- else a newer job has it
      remember(job[1], job[2])
    end
  end
  if page_ends == '' then
    redis.call('HDEL', ARCHIVE, 'names_after')
    redis.call('HSET', ARCHIVE, 'has_names', 1)
  else
    redis.call('HSET', ARCHIVE, 'names_after', page_ends)
  end
end

local cursor, scanned = unpack(redis.call('HMGET', ARCHIVE, 'scan_cursor', 'scanned'))
if cursor or now - (scanned or 0) > SCAN_EVERY then
  local found = redis.call('SCAN', cursor or 0, 'MATCH', RECORD .. '*', 'COUNT', AT_ONCE, 'TYPE', 'hash')
  for _, record in ipairs(found[2]) do
    local job = load(record:sub(#RECORD + 1), 'state', 'ended', 'archived')
    if job.ended and not (job.archived or is_server_row(job.id))
      and redis.call('ZADD', TO_COPY, 'NX', now, job.id) == 1 then
      copy_for_older_follow_up(job.id)
      if job.state == 'failed' and not redis.call('ZSCORE', key('failed'), job.id) then
        redis.call('HSET', record, 'retried', 1)
      end
    end
  end
  cursor = found[1] ~= '0' and found[1]
  if cursor then
    redis.call('HSET', ARCHIVE, 'scan_cursor', cursor)
  else
    redis.call('HDEL', ARCHIVE, 'scan_cursor')
    redis.call('HSET', ARCHIVE, 'scanned', now)
  end
end

local due = redis.call('ZRANGEBYSCORE', LEAVING, '-inf', now, 'LIMIT', 0, 100)
for _, id in ipairs(due) do
  if has_budget() then
    local job = load(id, 'archived', 'key')
    redis.call('ZREM', LEAVING, id)
    if job.archived then
      remove(id, true)
      expire_record_at(job, 1) -- which leaves its idempotency key to go
    end
  end
end
prune(ERASED, now - ERASED_FOR)

-- A name is left behind if its archiver dies between removing the row and telling Redis.
local sample = redis.call('HRANDFIELD', NAMES, 20, 'WITHVALUES')
for i = 1, #sample, 2 do
  if sample[i + 1] ~= '-1' and sample[i + 1] * 1000 < now then
    redis.call('HDEL', NAMES, sample[i])
  end
end

local goes_on = cursor or #due > 0 or redis.call('ZCOUNT', ERASED, '-inf', now - ERASED_FOR) > 0
return { goes_on and 1 or 0, redis.call('HGET', ARCHIVE, 'names_after') or nil }
