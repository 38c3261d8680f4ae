#!lua flags=no-writes
-- Returns: the ids of failed jobs whose results have not expired, the latest first.
local skip, most = ARGV[2], ARGV[3]
return redis.call('ZREVRANGEBYSCORE', key('failed'), '+inf', now, 'LIMIT', skip, most)
