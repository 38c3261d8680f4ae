#!lua flags=allow-oom
-- One turn of a worker on one queue of deliveries. Safe to repeat.
--
-- The queues are `webhook:<endpoint>@<model>` and `celery:<model>`, and only workers with that model
-- and endpoint lease from them. An entry's score is when it is next due, so a lease is a score too.
-- Arguments: queue, most entries to lease, then for each entry that the worker has news of: the
--   entry, and `done` or the seconds until it is due again.
-- Returns: the entries that it leased.
--include follow_up remove
local queue, room = delivery_queue(ARGV[2]), tonumber(ARGV[3])
local MOST_SORTED = 256

for i = 4, #ARGV, 2 do
  local entry, news = ARGV[i], ARGV[i + 1]
  if news ~= 'done' then
    redis.call('ZADD', queue, 'XX', now + news * SECOND, entry)
  elseif redis.call('ZREM', queue, entry) == 1 then
    redis.call('UNLINK', key('delivery', entry))
    if ARGV[2]:find('^celery:') then
      redis.call('UNLINK', key('task', entry))
      remove(entry .. REMOVED)
    end
  end
end

local function sort(kind, into_queue)
  local ended = redis.call('ZPOPMIN', delivery_queue(kind), MOST_SORTED)
  for i = 1, #ended, 2 do
    into_queue(ended[i], ended[i + 1])
  end
end

sort('webhook', queue_webhook) -- where older clients and workers leave them

sort('celery', function(id, due)
  local model = redis.call('HGET', key('task', id), 'model')
  if model then
    redis.call('ZADD', delivery_queue('celery:' .. model), 'NX', due, id)
  end
end)

local leased = redis.call('ZRANGEBYSCORE', queue, '-inf', now, 'LIMIT', 0, room)
for _, entry in ipairs(leased) do
  redis.call('ZADD', queue, now + config.lease * SECOND, entry)
end
return leased
