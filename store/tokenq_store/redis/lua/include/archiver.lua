--include archive

-- What the archivers' own scripts share. `archive:erased` holds hashes of the jobs and tenants that
-- lately left the database, by when, since an archiver may have read one just before.
-- `archive:leaving` holds the archived jobs that an expiry alone would not remove properly, by when
-- they are to go.
local LEAVING = key('archive', 'leaving')
local ERASED, TURN = key('archive', 'erased'), key('archive', 'turn')
local ERASED_FOR = 60 * SECOND
local QUESTION_LEASE = 2 * SECOND

-- Whether this is the fleet's archive. It becomes that if the fleet has none, as after a wipe.
local function attach(archive_id)
  if not archive().id then
    redis.call('HSET', ARCHIVE, 'id', archive_id)
    archive().id = archive_id
  end
  return archive().id == archive_id
end

local function note_erased(name)
  redis.call('ZADD', ERASED, now, name_hash(name))
end

local function erased_at(name)
  return tonumber(redis.call('ZSCORE', ERASED, name_hash(name))) or 0
end

-- Whether a job that was read from the database after `read_at` has been deleted.
local function is_deleted(id, read_at)
  return redis.call('ZSCORE', TO_DELETE, id) or erased_at(id) >= read_at
end

-- The same for a tenant's data from the time `created`.
local function is_erased(tenant, created, read_at)
  return tenant and ((tonumber(redis.call('ZSCORE', TO_ERASE, tenant)) or 0) >= tonumber(created)
    or erased_at('tenant ' .. tenant) >= read_at)
end

local function is_too_late(read_at)
  return now - read_at >= ERASED_FOR
end

-- `names` are joined by spaces. `expires` is a millisecond, or -1.
local function remember(names, expires)
  for name in names:gmatch('%S+') do
    redis.call('HSET', NAMES, name_hash(name), expires)
  end
end
