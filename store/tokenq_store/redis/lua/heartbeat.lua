#!lua flags=allow-oom
-- Says that a worker is alive, and renews the leases of its jobs.
-- Arguments: worker, model, its report as JSON or '' when it leaves, then id and fence of each job.
-- Returns: {id, fence, word} for some jobs. `fenced`: it is no longer this worker's. `unsure`:
--   Redis may have lost some of its events, which the worker's next write will show.
--include doubt
local worker, model, report = ARGV[2], ARGV[3], ARGV[4]
local expires = now + config.lease * SECOND

if report == '' then
  redis.call('ZREM', key('workers', model), worker)
  redis.call('DEL', key('worker', worker))
else
  local lease_ms = math.ceil(config.lease * 1000)
  redis.call('ZREMRANGEBYSCORE', key('workers', model), '-inf', now)
  redis.call('ZADD', key('workers', model), expires, worker)
  redis.call('PEXPIRE', key('workers', model), lease_ms, 'NX')
  redis.call('PEXPIRE', key('workers', model), lease_ms, 'GT')
  redis.call('SET', key('worker', worker), report, 'PX', lease_ms)
end

local news = {}
for first = 5, #ARGV, 2 do
  local id, fence = ARGV[first], ARGV[first + 1]
  local job = load(id, 'fence', 'history')
  if job.fence == fence then
    if is_earlier_history(job.history) then
      news[#news + 1] = { id, fence, 'unsure' }
      doubt_unless_held(job)
    end
    redis.call('ZADD', key('leases'), expires, id)
  else
    news[#news + 1] = { id, fence, 'fenced' }
  end
end
return news
