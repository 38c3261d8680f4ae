#!lua flags=allow-oom
-- Adds rows to a step of the last hour. Safe to repeat.
-- Arguments: a token for this call, the step or '' for that in which the rows' time mostly lies,
--   the seconds up to now that they cover, and a JSON list of {kind, name, row}.
-- Returns: {the step, 1 for the first call that adds to it, microseconds until the next begins}.
--include stats
local token, seconds, rows = ARGV[2], tonumber(ARGV[4]), cjson.decode(ARGV[5])
local step = tonumber(ARGV[3]) or step_at(now - math.min(seconds, STATS_SECONDS) * SECOND / 2)
local senders = stats_key('sent', step)

redis.call('HSETNX', senders, 'first', token)
redis.call('EXPIRE', senders, 60)
-- Older rows may be of a tenant whose erasure has been forgotten.
if redis.call('HSETNX', senders, token, 1) == 1 and seconds < 3 * STATS_SECONDS then
  for _, entry in ipairs(rows) do
    local kind, name, row = unpack(entry)
    local is_erased = kind == 'tenant' and redis.call('EXISTS', forgotten_key(name)) == 1
    add_stats(kind, step, is_erased and OTHERS or name, row)
  end
end
return { step, redis.call('HGET', senders, 'first') == token and 1 or 0,
  (step_at(now) + 1) * STATS_SECONDS * SECOND - now }
