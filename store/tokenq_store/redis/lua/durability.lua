#!lua flags=no-writes
-- Returns: the parts of INFO with the eviction and persistence settings. Hosted Redis has no CONFIG.
return redis.call('INFO', 'memory', 'persistence')
