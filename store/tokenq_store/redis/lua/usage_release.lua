#!lua flags=allow-oom
-- Drops the usage that a turn has committed, but for entries that have changed since. Safe to repeat.
-- Arguments: the day of the turn, then two JSON lists: {day, field, entry} as archive_take.lua gave
--   them out, and {tenant, its tokens in the database on that day, in its month}.
--include usage
if tonumber(ARGV[2]) ~= TODAY then
  return 'late' -- the next turn takes them again
end

local released = {}
for _, row in ipairs(cjson.decode(ARGV[3])) do
  local day, field, entry = unpack(row)
  if redis.call('HGET', usage_key(day), field) == entry then
    redis.call('HDEL', usage_key(day), field)
    local tenant = field:match('^%S*')
    released[tenant] = released[tenant] or { 0, 0 }
    for i, period in ipairs(periods()) do
      released[tenant][i] = released[tenant][i] + (day >= period.begins and entry:match('^%d+ %d+ (%d+)') or 0)
    end
  end
end
for _, row in ipairs(cjson.decode(ARGV[4])) do
  if released[row[1]] then -- else it may have been erased
    for i, period in ipairs(periods()) do
      redis.call('HINCRBY', period.spent, row[1], ('%d'):format(-released[row[1]][i]))
    end
    set_stored(row)
  end
end
return 'released'
