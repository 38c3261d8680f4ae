#!lua flags=no-writes
-- Returns: the ids of failed jobs whose results have not expired, the latest first.
-- Arguments: most ids.
return redis.call('ZREVRANGEBYSCORE', key('failed'), '+inf', now, 'LIMIT', 0, ARGV[2])
