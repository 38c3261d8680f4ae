#!lua flags=allow-oom
-- Says that a worker is alive, and renews the leases of its jobs.
-- Arguments: worker, model, its report as JSON or '' when it leaves, its offers (see needs.lua),
--   `serving` while it takes jobs or '', then id and fence of each job.
-- Returns: {id, fence, word} for some jobs. `fenced`: it is no longer this worker's. `unsure`:
--   Redis may have lost some of its events, which the worker's next write will show.
--include doubt
local worker, model, report, offers, serving = unpack(ARGV, 2, 6)
local expires = now + config.lease * SECOND

local OFFERS_KEPT = 86400 * SECOND
local lease_ms = math.ceil(config.lease * 1000)

local function keep_for(name, ms)
  redis.call('PEXPIRE', name, ms, 'NX')
  redis.call('PEXPIRE', name, ms, 'GT')
end

if serving == '' then
  redis.call('ZREM', key('loads', model), worker)
end
if report == '' then
  redis.call('ZREM', key('workers', model), worker)
  redis.call('DEL', key('worker', worker), key('offers', worker), key(WAKE, worker))
else
  redis.call('ZREMRANGEBYSCORE', key('workers', model), '-inf', now)
  redis.call('ZADD', key('workers', model), expires, worker)
  for _, kind in ipairs({ 'workers', 'loads', 'cached', 'engines' }) do
    keep_for(key(kind, model), lease_ms)
  end
  redis.call('SET', key('worker', worker), report, 'PX', lease_ms)
  redis.call('SET', key('offers', worker), offers, 'PX', lease_ms)
  for offer in offers:gmatch('[^\n]+') do
    redis.call('ZADD', key('offered', model), 'GT', expires, offer)
  end
  prune(key('offered', model), now - OFFERS_KEPT)
  keep_for(key('offered', model), OFFERS_KEPT / 1000)
end

local news = {}
for first = 7, #ARGV, 2 do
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

-- For autoscalers, which can only count a key's members: one for each job that a worker holds. Those
-- of a dead worker stay until another of its model is up, so that one is started.
local running, held = key('running', model), (#ARGV - 6) / 2
prune(running, now)
for number = 1, held do
  redis.call('ZADD', running, expires, number .. ' ' .. worker)
end
repeat
  held = held + 1
until redis.call('ZREM', running, held .. ' ' .. worker) == 0
keep_for(running, OFFERS_KEPT / 1000)
return news
