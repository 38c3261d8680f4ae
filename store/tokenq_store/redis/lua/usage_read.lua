#!lua flags=no-writes
-- Some of the usage that Redis has, of one day.
-- Arguments: the first and last day that are wanted, a cursor that is 0 at the start of a day, and
--   a tenant or ''.
-- Returns: {} if there is no such day, else {the day, the next cursor or 0, {field, entry, ...}, the
--   time, 1 if the fleet has an archive}.
--include usage
local first, last, cursor, tenant = unpack(ARGV, 2)

local day = redis.call('ZRANGEBYSCORE', usage_key('days'), first, last, 'LIMIT', 0, 1)[1]
if not day then
  return {}
end
local found = redis.call('HSCAN', usage_key(day), day == first and cursor or 0,
  'MATCH', tenant == '' and '*' or tenant .. ' *', 'COUNT', 2000)
return { tonumber(day), found[1], found[2], now, has_archive() and 1 or 0 }
