#!lua flags=no-writes
-- What a gateway watches out for.
-- Arguments: the time from which it wants the keys that were given an end.
-- Returns: {"<mark> <end>" of each, the time from which to ask next, 1 if more are there already, 1 if
--   the fleet has an archive whose tenants Redis has as they are}.
--include registry
local MOST, CLOCKS_DIFFER = 1000, 10 * SECOND -- as between a master and the replica that follows it

local found = redis.call('ZRANGEBYSCORE', ENDED_KEYS, ARGV[2], '+inf', 'LIMIT', 0, MOST)
local has_more = #found == MOST
return { found, has_more and tonumber(redis.call('ZSCORE', ENDED_KEYS, found[MOST])) or now - CLOCKS_DIFFER,
  has_more and 1 or 0, has_archive() and not may_be_stale() and 1 or 0 }
