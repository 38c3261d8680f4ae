#!lua flags=allow-oom
-- What an archiver's turn has to write of tenants. Safe to repeat.
-- Arguments: most tenants.
-- Returns: {{digest, version, record or ''} of each, 1 if the fleet has given out a key, {name, time}
--   of one to erase or {}}.
--include registry
local most = tonumber(ARGV[2])

local tenants, changed = {}, redis.call('HRANDFIELD', CHANGED_TENANTS, most, 'WITHVALUES')
for i = 1, #changed, 2 do
  local name = redis.call('HGET', TENANTS, changed[i])
  local record = name and redis.call('HGET', key('tenant', name), 'record') or ''
  tenants[#tenants + 1] = has_budget() and { changed[i], changed[i + 1], record } or nil
  spend(#record)
end
return { tenants, redis.call('EXISTS', KEYED), redis.call('ZRANGE', TO_ERASE, 0, 0, 'WITHSCORES') }
