#!lua flags=allow-oom
-- Registers, changes or removes a tenant. Safe to repeat.
-- Arguments: its name, its record as the caller read it or '', its new record or '', and
--   `yielding` if whatever the database has of it is to win over this.
-- Returns: `stored`, or `changed` if someone else was first.
--include registry
local name, before, after, yielding = unpack(ARGV, 2)

local present = redis.call('HGET', key('tenant', name), 'record') or ''
if present == after then
  return 'stored'
elseif present ~= before then
  return 'changed'
end
local limits = redis.call('HGET', key('tenant', name), 'limits')
local digest = redis.sha1hex(name)
local version = string.format('%d', math.max(yielding and 0 or now, tenant_version(digest, name) + 1))
if after == '' then
  drop_tenant(name)
else
  store_tenant(after, version)
end
if redis.call('HGET', key('tenant', name), 'limits') ~= limits then
  redis.call('HDEL', key('meter', name), 'paid') -- it went by the limits before
end
redis.call('HSET', CHANGED_TENANTS, digest, version)
return 'stored'
