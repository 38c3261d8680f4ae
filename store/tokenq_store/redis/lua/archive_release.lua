#!lua flags=allow-oom
-- Ends a turn whose writes are committed, and lets Redis forget the jobs. Safe to repeat.
--
-- A job that has changed since it was handed out has another version, and stays to be done again.
-- Arguments: the turn's name, then three JSON lists: {names, expiry} of each row that was removed,
--   {id, version} of each delete, and {id, version} of each job, with its names and expiry if it
--   was there to be stored.
--include archiver footprint
local turn = ARGV[2]
local removed, deletes, jobs = cjson.decode(ARGV[3]), cjson.decode(ARGV[4]), cjson.decode(ARGV[5])
local STAYS = 60 * SECOND -- after its end, for those who read a result as soon as it is there

local function settle(list, id, version)
  return redis.call('ZSCORE', list, id) == version and redis.call('ZREM', list, id) == 1
end

local function let_go(id, expires)
  local record = key('job', id)
  local job = load(id, 'ended', 'key', 'doubt', 'widest', 'log_ttl', 'tenant', 'footprint', 'pieces')
  if not job.ended then
    return
  end
  redis.call('HSET', record, 'archived', expires)
  drop_field(job, 'turns')
  redis.call('ZREM', key('failed'), id)
  drop_footprint(job)
  local is_small = redis.call('HEXISTS', record, 'output') == 1
  local log_ends = is_small and redis.call('PEXPIRETIME', key('log', id)) * 1000
    or job.ended + (job.log_ttl or config.log_ttl) * SECOND
  -- These two are all that a reader of the log needs of the record.
  local leaves = (job.doubt or job.widest) and log_ends or math.min(log_ends, job.ended + STAYS)
  if tenant_of(job) and log_ends > leaves then
    local logs, ms = logs_of(tenant_of(job)), math.max(math.ceil((log_ends - now) / 1000), 1)
    prune(logs, now)
    redis.call('ZADD', logs, log_ends, id)
    redis.call('PEXPIRE', logs, ms, 'NX')
    redis.call('PEXPIRE', logs, ms, 'GT')
  end
  if is_small then
    redis.call('ZREM', key('unfolded'), id)
    expire_record_at(job, math.max(leaves / 1000, 1))
  else
    redis.call('ZADD', LEAVING, leaves, id)
  end
end

-- After its turn, a name may belong to a new job. To leave one that is not needed does no harm.
if redis.call('GET', TURN) == turn then
  redis.call('DEL', TURN)
  for _, row in ipairs(removed) do
    for name in row[1]:gmatch('%S+') do
      if redis.call('HGET', NAMES, name_hash(name)) == row[2] then
        redis.call('HDEL', NAMES, name_hash(name))
      end
    end
  end
end

for _, delete in ipairs(deletes) do
  if settle(TO_DELETE, delete[1], delete[2]) then
    note_erased(delete[1])
  end
end

local stored = 0
for _, job in ipairs(jobs) do
  local id, version, names, expires = unpack(job)
  if settle(TO_COPY, id, version) and expires then
    remember(names, expires)
    for name in (names .. ' job:' .. id):gmatch('%S+') do -- "there is no such job" no longer holds
      redis.call('ZREM', QUESTIONS, name)
      redis.call('DEL', key('answer', name))
    end
    let_go(id, expires)
    stored = stored + 1
  end
end
if stored > 0 then
  redis.call('HINCRBY', ARCHIVE, 'stored', stored)
end
return 'released'
