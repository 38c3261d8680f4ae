#!lua flags=allow-oom
-- Says that an archiver is alive, or that it leaves. Safe to repeat.
-- Arguments: its name, seconds for which that holds, its problem or '', the id of its database's
--   archive or '' while that is not known, `keep` to keep requests or '', and `replace` to make
--   this the fleet's archive in place of another or ''.
-- Returns: the id of the fleet's archive, or ''.
--include archiver
local name, seconds, problem, archive_id, keep_requests, replace = unpack(ARGV, 2)

if replace ~= '' and archive().id ~= archive_id then
  redis.call('UNLINK', ARCHIVE, NAMES)
  archive().id = false
end
if archive_id ~= '' and attach(archive_id) then
  if keep_requests == '' then
    redis.call('HDEL', ARCHIVE, 'keep_requests')
  else
    redis.call('HSET', ARCHIVE, 'keep_requests', 1)
  end
end

local live = { [name] = true }
for _, archiver in ipairs(live_archivers()) do
  live[archiver[1]] = true
end
for _, other in ipairs(redis.call('HKEYS', REPORTS)) do
  if not live[other] then
    redis.call('HDEL', REPORTS, other)
  end
end
redis.call('HSET', REPORTS, name, string.format('%d %s', now + seconds * SECOND, problem))
return archive().id or ''
