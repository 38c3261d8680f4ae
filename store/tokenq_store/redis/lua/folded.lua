#!lua flags=allow-oom
-- Replaces a job's output with the same, folded. Safe to repeat.
-- Arguments: job id, when it ended, then the name and number of its staged parts, and the last part.
-- Returns: `stored`, or `dropped` if the job is gone or someone else was first.
--include output
local id, ended, name, count, last = unpack(ARGV, 2)

local job = load(id, 'ended', 'expires', 'result_ttl', 'log_ttl')
if job.ended ~= ended or not is_staged(name, count)
  or redis.call('ZREM', key('unfolded'), id) == 0 then
  return 'dropped'
end
local only_in_log = redis.call('HEXISTS', key('job', id), 'output') == 0
put_output(id, name, count, last, math.ceil(((job.expires or now + CENTURY) - now) / 1000))
if only_in_log then
  offer_log(id, expire_log(job))
end
if count == '0' then
  redis.call('HSET', key('job', id), 'format', PLAIN_FORMAT)
end
return 'stored'
