#!lua flags=allow-oom
-- One step of bringing Redis and the database in line, whenever either may lack what the other
-- knows of tenants. Safe to repeat.
-- Arguments: the step, and then its own:
--   `begin` and the archive id. Returns today, or `done` if there is nothing to do.
--   `tenants`, and {digest, version, whether the fleet was keyed, record or ''} of some as JSON.
--   `spent`, the day, and {tenant, tokens on that day, in its month} of some as JSON.
--   `offer` and a cursor, at first 0: has Redis's tenants copied. Returns the next cursor or 0.
--   `end`.
--include archiver registry usage
local steps = {}

function steps.begin(archive_id)
  if attach(archive_id) and redis.call('HGET', ARCHIVE, 'tenants_history') ~= history() then
    redis.call('HSET', ARCHIVE, 'restoring', history())
    return TODAY
  end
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
      set_stored(row)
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

steps['end'] = function()
  local begun_in = redis.call('HGET', ARCHIVE, 'restoring')
  if begun_in then -- else Redis was wiped meanwhile
    redis.call('HSET', ARCHIVE, 'tenants_history', begun_in)
    redis.call('HDEL', ARCHIVE, 'restoring')
  end
end

return steps[ARGV[2]](unpack(ARGV, 3)) or 'done'
