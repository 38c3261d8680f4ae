#!lua flags=no-writes
-- The whole fleet.
-- Returns: {aliases as alias, model, ...; for each model {name, kind, for each priority {depth,
--   microseconds that the first in line has waited}, workers' reports, counts as name, n, ...,
--   1 if it is paused}}.
--include queue
local models = {}
local known = redis.call('HGETALL', key('models'))
for i = 1, #known, 2 do
  local model, queues, reports = known[i], {}, {}
  for _, priority in ipairs(PRIORITIES) do
    local waiting = queue_of(model, priority).waiting
    local first = redis.call('ZRANGE', waiting, 0, 0, 'WITHSCORES')[2] or now
    queues[#queues + 1] = { redis.call('ZCARD', waiting), now - first % HANDED_BACK }
  end
  for _, worker in ipairs(redis.call('ZRANGEBYSCORE', key('workers', model), now, '+inf')) do
    reports[#reports + 1] = redis.call('GET', key('worker', worker)) or nil
  end
  models[#models + 1] = { model, known[i + 1], queues, reports,
    redis.call('HGETALL', key('counts', model)), is_paused(model) and 1 or 0 }
end
return { redis.call('HGETALL', key('aliases')), models }
