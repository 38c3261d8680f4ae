#!lua flags=no-writes
-- One tenant.
-- Arguments: `name` and its name, or `key` and the digest of one of its keys.
-- Returns: {its record or '', 1 if a wiped Redis may have yet to get it back, 1 if Redis may have
--   lost a change, 1 if the fleet has given out a key, the time}.
--include registry
local by, value = ARGV[2], ARGV[3]

local name = by == 'name' and value or redis.call('HGET', TENANT_KEYS, value)
local record = name and redis.call('HGET', key('tenant', name), 'record')
return { record or '', not record and may_lack_tenants() and 1 or 0, may_be_stale() and 1 or 0,
  redis.call('EXISTS', KEYED), now }
