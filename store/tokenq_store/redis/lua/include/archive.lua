-- What Redis knows of the archive.
--
-- `archive`            its `id`, which the database also has, and how far its upkeep has come
-- `archive:waiting`    jobs to copy, by when they last changed
-- `archive:deletes`    jobs to remove from it, by when they were deleted
-- `archive:names`      when each own id and idempotency key in it expires, by its hash
-- `archive:erasing`    tenants to erase from it, by the time up to which
-- `archive:questions`  what clients want of it, by when an archiver should next take that up
--
-- A job's names are `job:<id>` and `key:<SHA-1 of its idempotency key>`. A record that is in the
-- database has the field `archived`, with the millisecond at which its result expires, or -1.
--include doubt
local ARCHIVE, NAMES = key('archive'), key('archive', 'names')
local QUESTIONS, REPORTS = key('archive', 'questions'), key('archive', 'archivers')
local TO_COPY, TO_DELETE = key('archive', 'waiting'), key('archive', 'deletes')
local CHANGED_TENANTS, TO_ERASE = key('archive', 'tenants'), key('archive', 'erasing')
local STARTING_SECONDS = 2
local ARCHIVERS_CHANNEL = key(ARCHIVERS, config.db)
local archive_fields

local function archive()
  if not archive_fields then
    local id, keep_requests, has_names, names_history =
      unpack(redis.call('HMGET', ARCHIVE, 'id', 'keep_requests', 'has_names', 'history'))
    archive_fields = { id = id ~= '' and id, keep_requests = keep_requests, has_names = has_names,
      history = names_history }
  end
  return archive_fields
end

local function archiver_listens()
  local counts = redis.pcall('PUBSUB', 'NUMSUB', ARCHIVERS_CHANNEL) -- an ACL may forbid it
  return (counts[2] or 0) > 0
end

-- A subscription outlasts FLUSHALL, and so covers the moment until an archiver is back in the keys.
local function has_archive()
  if archive().exists == nil then
    archive().exists = archive().id or archiver_listens()
  end
  return archive().exists
end

-- A Redis that has just come back empty has yet to hear from its archivers, if it has any.
local function is_starting()
  if has_archive() or redis.call('EXISTS', key('models')) == 1 then
    return false
  end
  local info = redis.pcall('INFO', 'server')
  return type(info) == 'string' and tonumber(info:match('uptime_in_seconds:(%d+)')) < STARTING_SECONDS
end

local function key_name(idempotency_key)
  return 'key:' .. redis.sha1hex(idempotency_key)
end

local function name_hash(name)
  return redis.sha1hex(name):sub(1, 14)
end

-- As in ids.py.
local function is_generated(id)
  return redis.sha1hex(id:sub(-32, -7)):sub(1, 6) == id:sub(-6)
end

-- A row of a batch on the server, whose result the batch stores itself. As in ids.py.
local function is_server_row(id)
  return id:find('serverbatch-', 1, true) and #(id:match('serverbatch%-(%x+)%-%d+$') or '') == 16
end

-- Of a job that is loaded with its `tenant`. As in ids.py.
local function tenant_of(job)
  return job.tenant or job.id:match('^(key' .. ('[0-9a-f]'):rep(16) .. ')%.')
end

-- A tenant's archived jobs whose logs outlast their records, by when the logs go.
local function logs_of(tenant)
  return key('archive', 'logs:' .. tenant)
end

-- For a name that no job in Redis has: whether only an archiver can say if there is such a job.
local function must_ask(name)
  local id = name:match('^job:(.*)')
  if not has_archive() or (id and is_server_row(id))
    or redis.call('GET', key('answer', name)) == 'absent'
    or (id and redis.call('ZSCORE', TO_DELETE, id)) then
    return false
  elseif not archive().has_names or (id and is_generated(id))
    or is_earlier_history(archive().history) then -- Redis may have lost the latest names
    return true
  end
  local expires = tonumber(redis.call('HGET', NAMES, name_hash(name)))
  return expires and (expires < 0 or expires * 1000 > now)
end

-- Sets when a job goes, but for its log. It is loaded with `key` and `parts_name`. -1 is never.
local function expire_record_at(job, millisecond)
  local names = { key('job', job.id), job.parts_name and key('output', job.parts_name) or nil }
  if job.key and redis.call('GET', key('idempotency', job.key)) == job.id then
    names[#names + 1] = key('idempotency', job.key)
  end
  -- Not PERSIST or PEXPIREAT, which the ACL of a client or a worker need not allow.
  local left = millisecond < 0 and CENTURY / 1000 or math.ceil(millisecond - now / 1000)
  for _, name in ipairs(names) do
    redis.call('PEXPIRE', name, string.format('%d', left))
  end
end

local function copy_later(id)
  if archive().id and not is_server_row(id) then
    redis.call('ZADD', TO_COPY, now, id)
  end
end

-- For a change to a record that has ended, and so may have been copied and be about to leave.
local function copy_again(id)
  local job = load(id, 'archived', 'key', 'parts_name')
  if job.archived then
    redis.call('HDEL', key('job', id), 'archived')
    expire_record_at(job, tonumber(job.archived))
  end
  copy_later(id)
end

local function delete_later(job)
  if has_archive() and not is_server_row(job.id) then
    redis.call('ZREM', TO_COPY, job.id)
    redis.call('ZADD', TO_DELETE, now, job.id)
    redis.call('HDEL', NAMES, name_hash('job:' .. job.id))
    if job.key then
      redis.call('HDEL', NAMES, name_hash(key_name(job.key)))
    end
  end
end

-- {name, why it cannot use its database or ''} for each archiver that is up.
local function live_archivers()
  local reports, live = redis.call('HGETALL', REPORTS), {}
  for i = 1, #reports, 2 do
    local expires, problem = reports[i + 1]:match('^(%d+) (.*)')
    if tonumber(expires) > now then
      live[#live + 1] = { reports[i], problem }
    end
  end
  return live
end
