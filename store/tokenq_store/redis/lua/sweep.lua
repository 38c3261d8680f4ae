#!lua flags=allow-oom
-- Upkeep that every worker does at each heartbeat: hands back jobs whose lease ran out, ends those
-- past their timeout, and forgets its model's workers that are gone.
-- Arguments: model.
-- Returns: {the ids of the jobs that were handed back, 1 if there is more to do}.
--include hand_back routing
local model, lease = ARGV[2], config.lease * SECOND
local MOST_AT_ONCE = CALL_BYTES / FINISH_COST

local function overdue(name)
  return redis.call('ZRANGEBYSCORE', key(name), '-inf', now, 'LIMIT', 0, MOST_AT_ONCE)
end

-- After a gap in sweeping, Redis may have been away, and live workers need time to reconnect
-- and renew. A shorter gap leaves them that much of their leases anyway.
local last = redis.call('HMGET', key('sweep'), 'at', 'grace_until')
local grace_until = tonumber(last[2]) or 0
if not last[1] or now - last[1] > lease / 3 then
  grace_until = now + lease * 2 / 3
end
redis.call('HSET', key('sweep'), 'at', now, 'grace_until', grace_until, 'history', history())
redis.call('PEXPIRE', key('sweep'), math.ceil(config.lease * 1000))

local orphans = {}
for _, id in ipairs(now >= grace_until and overdue('leases') or {}) do
  if has_budget() then
    hand_back(id, 'lease_expired')
    orphans[#orphans + 1] = id
  end
end
for _, id in ipairs(overdue('deadlines')) do
  if has_budget() then
    expire(id)
  end
end
sweep_routes(model)
prune(key('failed'), now)
make_room()
return { orphans, has_budget() and 0 or 1 }
