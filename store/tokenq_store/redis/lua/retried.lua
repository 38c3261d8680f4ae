#!lua flags=allow-oom
-- Takes a job off the list of failed ones, once a new job has taken its place.
-- Arguments: job id.
-- Returns: `noted`, or `unknown` if Redis does not have the job.
--include archive
local id = ARGV[2]

redis.call('ZREM', key('failed'), id)
if not load(id, 'ended').ended then
  return 'unknown'
elseif redis.call('HSETNX', key('job', id), 'retried', 1) == 1 then
  copy_again(id)
end
return 'noted'
