#!lua flags=no-writes
-- Some of the registered tenants.
-- Arguments: a cursor, at first 0.
-- Returns: {the next cursor or 0, their records}.
--include registry
local found, records = redis.call('HSCAN', TENANTS, ARGV[2], 'COUNT', 250), {}
for i = 2, #found[2], 2 do
  records[#records + 1] = redis.call('HGET', key('tenant', found[2][i]), 'record') or nil
end
return { found[1], records }
