#!lua flags=allow-oom
-- One turn of a worker on one lane of the outbox. Safe to repeat.
--
-- finish.lua puts ended jobs in `outbox:webhook` and `outbox:celery`. Any worker sorts them into
-- lanes, `webhook:<endpoint>@<model>` and `celery:<model>`, from which only workers with that model
-- and endpoint lease them. An entry's score is when it is next due, so a lease is a score too.
-- Arguments: lane, most entries to lease, then for each entry that the worker has news of: the
--   entry, and `done` or the seconds until it is due again.
-- Returns: the entries that it leased.
local lane, room = key('outbox', ARGV[2]), tonumber(ARGV[3])
local MOST_SORTED = 256
local ABANDONED = 7 * 86400 * SECOND -- a webhook that no worker has an endpoint for

for i = 4, #ARGV, 2 do
  local entry, news = ARGV[i], ARGV[i + 1]
  if news ~= 'done' then
    redis.call('ZADD', lane, 'XX', now + news * SECOND, entry)
  elseif redis.call('ZREM', lane, entry) == 1 and ARGV[2]:find('^celery:') then
    redis.call('UNLINK', key('task', entry))
  end
end

local function sort(kind, into_lane)
  local ended = redis.call('ZPOPMIN', key('outbox', kind), MOST_SORTED)
  for i = 1, #ended, 2 do
    into_lane(ended[i], ended[i + 1])
  end
end

-- The entry says enough for a notification even after the record is gone.
sort('webhook', function(id, due)
  local job = load(id, 'webhook', 'base', 'state', 'ended')
  if job.webhook and job.ended then
    local to = key('outbox', 'webhook:' .. job.webhook .. '@' .. job.base)
    redis.call('ZREMRANGEBYSCORE', to, '-inf', now - ABANDONED)
    redis.call('ZADD', to, 'NX', due, table.concat({ id, job.state, job.ended }, ' '))
    redis.call('PEXPIRE', to, ABANDONED / 1000)
  end
end)

sort('celery', function(id, due)
  local model = redis.call('HGET', key('task', id), 'model')
  if model then
    redis.call('ZADD', key('outbox', 'celery:' .. model), 'NX', due, id)
  end
end)

local leased = redis.call('ZRANGEBYSCORE', lane, '-inf', now, 'LIMIT', 0, room)
for _, entry in ipairs(leased) do
  redis.call('ZADD', lane, now + config.lease * SECOND, entry)
end
return leased
