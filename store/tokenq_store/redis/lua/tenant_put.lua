#!lua flags=allow-oom
-- Registers, changes or removes a tenant. Safe to repeat.
-- Arguments: its name, its record as the caller read it or '', its new record or '', `yielding` if
--   any later change that the database has is to win over this or '', then "<mark> <end>" of each
--   key that this gives an end.
-- Returns: `stored`, or `changed` if someone else was first.
--include registry
local name, before, after, yielding = unpack(ARGV, 2, 5)
local ENDED_KEYS_DAYS = 30

local present = redis.call('HGET', key('tenant', name), 'record') or ''
if present == after then
  return 'stored'
elseif present ~= before then
  return 'changed'
elseif present == '' and may_lack_tenants() then
  return 'changed' -- it has been wiped since the caller looked
end
local limits = redis.call('HGET', key('tenant', name), 'limits')
local digest = redis.sha1hex(name)
-- What is built on a record that may be stale must not replace the later one.
local least = (yielding ~= '' or (before ~= '' and after ~= '' and may_be_stale())) and 0 or now
local version = string.format('%d', math.max(least, tenant_version(digest, name) + 1))
if after == '' then
  drop_tenant(name)
else
  store_tenant(after, version)
end
if redis.call('HGET', key('tenant', name), 'limits') ~= limits then
  redis.call('HDEL', key('meter', name), 'paid') -- it went by the limits before
end
for i = 6, #ARGV do
  redis.call('ZADD', ENDED_KEYS, now, ARGV[i])
end
if ARGV[6] then
  prune(ENDED_KEYS, now - ENDED_KEYS_DAYS * 86400 * SECOND)
  redis.call('EXPIRE', ENDED_KEYS, ENDED_KEYS_DAYS * 86400)
end
redis.call('HSET', CHANGED_TENANTS, digest, version)
return 'stored'
