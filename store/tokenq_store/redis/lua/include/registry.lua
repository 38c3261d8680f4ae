-- The registered tenants. The database has a copy, which comes back after a wipe.
--
-- `tenant:<name>`    its `record` (see tenants.py) and `version`; from the record, for the scheduler
--                    its `weight`, and its `limits` as JSON if it has any; `removed` if its record says so
-- `tenants`          their names, by the SHA-1 of each
-- `tenants:keys`     their names, by the digest of each of their keys
-- `tenants:keyed`    exists once the fleet has given out a key, so that its gateways stay closed
-- `tenants:ended`    "<mark> <end>" of the keys that were lately given an end, by when, for gateways
-- `archive:tenants`  the version of each that the database has yet to get, by the same SHA-1
--include archive
local TENANTS, TENANT_KEYS, KEYED = key('tenants'), key('tenants', 'keys'), key('tenants', 'keyed')
local ENDED_KEYS = key('tenants', 'ended')

-- Whether a tenant that Redis does not have may be registered all the same.
local function may_lack_tenants()
  if has_archive() then
    return redis.call('HEXISTS', ARCHIVE, 'tenants_history') == 0
  end
  return is_starting() and redis.call('EXISTS', TENANTS) == 0
end

-- Whether the database may have changes that Redis has lost, in a wipe, a restart or a failover.
local function may_be_stale()
  local checked_in = redis.call('HGET', ARCHIVE, 'tenants_history')
  return has_archive() and (not checked_in or is_earlier_history(checked_in))
end

local function tenant_version(digest, name)
  return tonumber(name and redis.call('HGET', key('tenant', name), 'version')
    or redis.call('HGET', CHANGED_TENANTS, digest)) or 0
end

local function drop_tenant(name)
  local record = redis.call('HGET', key('tenant', name), 'record')
  for _, held in ipairs(record and cjson.decode(record).keys or {}) do
    redis.call('HDEL', TENANT_KEYS, held.digest or '')
  end
  redis.call('DEL', key('tenant', name))
  redis.call('HDEL', TENANTS, redis.sha1hex(name))
end

local function store_tenant(record, version)
  local tenant, limits = cjson.decode(record), {}
  local hash = key('tenant', tenant.name)
  drop_tenant(tenant.name)
  redis.call('HSET', hash, 'record', record, 'version', version, 'weight', tenant.weight)
  redis.call('HSET', TENANTS, redis.sha1hex(tenant.name), tenant.name)
  if tenant.removed then
    redis.call('HSET', hash, 'removed', 1)
  end
  for _, limit in ipairs({ 'max_queued', 'tokens_per_minute', 'tokens_per_day', 'tokens_per_month',
    'models', 'max_priority' }) do
    limits[limit] = tenant[limit]
  end
  if next(limits) then
    redis.call('HSET', hash, 'limits', cjson.encode(limits))
  end
  for _, held in ipairs(tenant.keys) do
    if held.digest then
      redis.call('HSET', TENANT_KEYS, held.digest, tenant.name)
      redis.call('SET', KEYED, 1)
    end
  end
end
