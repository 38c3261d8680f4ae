#!lua flags=allow-oom
-- What an archiver's turn has to write of tenants and their usage. Safe to repeat.
-- It also drops the usage of past days that the database has all of.
-- Arguments: most of each kind.
-- Returns: {{digest, version, record or ''} of tenants, 1 if the fleet has given out a key, the
--   epoch, {day, field, counts} of usage, {name, time, ...} of the tenants to erase}.
--include registry usage
local most = tonumber(ARGV[2])

local tenants, changed = {}, redis.call('HRANDFIELD', CHANGED_TENANTS, most, 'WITHVALUES')
for i = 1, #changed, 2 do
  local name = redis.call('HGET', TENANTS, changed[i])
  local record = name and redis.call('HGET', key('tenant', name), 'record') or ''
  tenants[#tenants + 1] = has_budget() and { changed[i], changed[i + 1], record } or nil
  spend(#record)
end

local rows = {}
for _, day in ipairs(redis.call('ZRANGE', usage_key('days'), 0, -1)) do
  local marks = usage_key(day, ':changed')
  if redis.call('EXISTS', marks) == 0 and tonumber(day) < TODAY - 1 then
    redis.call('UNLINK', usage_key(day))
    redis.call('ZREM', usage_key('days'), day)
  end
  for _, field in ipairs(redis.call('HRANDFIELD', marks, most - #rows)) do
    local counts = redis.call('HGET', usage_key(day), field)
    if not counts then
      redis.call('HDEL', marks, field)
    elseif not redis.call('ZSCORE', TO_ERASE, field:match('^%S*')) then -- its old rows go first
      rows[#rows + 1] = { tonumber(day), field, counts }
    end
  end
end
return { tenants, redis.call('EXISTS', KEYED), redis.call('GET', usage_key('epoch')) or '', rows,
  redis.call('ZRANGE', TO_ERASE, 0, 0, 'WITHSCORES') }
