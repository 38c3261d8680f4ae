#!lua flags=allow-oom
-- Notes that what tenants_take.lua gave out is committed, but for what has changed since. Safe to
-- repeat.
-- Arguments: the epoch, then three JSON lists: {digest, version} of tenants, {day, field, counts}
--   of usage, and {name, time} of the tenants that are erased.
--include archiver usage
local epoch = ARGV[2]

for _, tenant in ipairs(cjson.decode(ARGV[3])) do
  if redis.call('HGET', CHANGED_TENANTS, tenant[1]) == tenant[2] then
    redis.call('HDEL', CHANGED_TENANTS, tenant[1])
  end
end
for _, row in ipairs(redis.call('GET', usage_key('epoch')) == epoch and cjson.decode(ARGV[4]) or {}) do
  local day, field, counts = unpack(row)
  if redis.call('HGET', usage_key(day), field) == counts then
    redis.call('HDEL', usage_key(day, ':changed'), field)
  end
end
for _, erased in ipairs(cjson.decode(ARGV[5])) do
  if tonumber(redis.call('ZSCORE', TO_ERASE, erased[1])) == erased[2] then
    redis.call('ZREM', TO_ERASE, erased[1])
    note_erased('tenant ' .. erased[1])
  end
end
return 'released'
