#!lua flags=allow-oom
-- One step of bringing Redis and the database in line, whenever either may lack what the other
-- knows of tenants. Safe to repeat.
-- Arguments: the step, and then its own:
--   `begin` and the archive id. Returns {the epoch, today, the first of this month}, or {}.
--   `tenants`, and {digest, version, whether the fleet was keyed, record or ''} of some as JSON.
--   `spent`, the day, and {tenant, tokens on that day, in its month} of other epochs as JSON.
--   `offer` and a cursor, at first 0: has Redis's tenants copied. Returns the next cursor or 0.
--   `end` and the epoch.
--include archiver registry usage
local steps = {}

function steps.begin(archive_id)
  local is_due = attach(archive_id) and redis.call('HGET', ARCHIVE, 'tenants_history') ~= history()
  return is_due and { usage_epoch(), TODAY, first_of_month(TODAY) } or {}
end

function steps.tenants(rows)
  for _, row in ipairs(cjson.decode(rows)) do
    local digest, version, keyed, record = unpack(row)
    local name = redis.call('HGET', TENANTS, digest)
    if keyed then
      redis.call('SET', KEYED, 1)
    end
    if version > tenant_version(digest, name) then
      redis.call('HDEL', CHANGED_TENANTS, digest)
      if record ~= '' then
        store_tenant(record, string.format('%d', version))
      elseif name then
        drop_tenant(name)
      end
    end
  end
end

function steps.spent(day, rows)
  for _, row in ipairs(cjson.decode(rows)) do
    if tonumber(day) == TODAY and not redis.call('ZSCORE', TO_ERASE, row[1]) then
      for i, period in ipairs(periods()) do
        redis.call('HSET', period.spent, row[1] .. ' earlier', row[i + 1])
        keep_until_end(period)
      end
    end
  end
end

function steps.offer(cursor)
  local found = redis.call('HSCAN', TENANTS, cursor, 'COUNT', 1000)
  for i = 1, #found[2], 2 do
    local digest, name = found[2][i], found[2][i + 1]
    redis.call('HSET', CHANGED_TENANTS, digest, string.format('%d', tenant_version(digest, name)))
  end
  return found[1]
end

steps['end'] = function(epoch)
  if redis.call('GET', usage_key('epoch')) == epoch then -- else Redis was wiped meanwhile
    redis.call('HSET', ARCHIVE, 'tenants_history', history())
  end
end

return steps[ARGV[2]](unpack(ARGV, 3)) or 'done'
