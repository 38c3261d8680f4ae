#!lua flags=allow-oom
-- Takes a job off the list of failed ones, once a new job has taken its place.
-- Arguments: job id.
return redis.call('ZREM', key('failed'), ARGV[2])
