#!lua flags=allow-oom
-- Notes that what tenants_take.lua gave out is committed, but for what has changed since. Safe to
-- repeat.
-- Arguments: two JSON lists: {digest, version} of tenants, and {name, time} of those that are erased.
--include archiver
for _, tenant in ipairs(cjson.decode(ARGV[2])) do
  if redis.call('HGET', CHANGED_TENANTS, tenant[1]) == tenant[2] then
    redis.call('HDEL', CHANGED_TENANTS, tenant[1])
  end
end
for _, erased in ipairs(cjson.decode(ARGV[3])) do
  if tonumber(redis.call('ZSCORE', TO_ERASE, erased[1])) == erased[2] then
    redis.call('ZREM', TO_ERASE, erased[1])
    note_erased('tenant ' .. erased[1])
  end
end
return 'released'
