-- Notices where readers may have seen events of a job that Redis no longer has.
--
-- A restart or a failover starts a new `history`, and may lose the last writes of the old one. A
-- job's record names the history in which its log was last known to be whole. A worker that holds
-- the job throughout sends again what was lost, and so vouches for the log. Without one, what
-- follows the log's end may differ from what a reader has under the same seq: `doubt_after` is that
-- end, and `doubt` is a name for what has followed it since.
local this_history

local function history()
  if this_history == nil then
    local info = redis.pcall('INFO', 'replication') -- if an ACL forbids it, go by the last sweep
    local id = type(info) == 'string' and info:match('master_replid:(%x+)')
    this_history = id and id:sub(1, 12) or redis.call('HGET', key('sweep'), 'history') or ''
  end
  return this_history
end

local function is_earlier_history(whole_in)
  return whole_in and whole_in ~= '' and history() ~= '' and whole_in ~= history()
end

-- Without a lease that has held, another claim may have come between, and been lost.
local function nobody_can_vouch(job)
  return is_earlier_history(job.history)
    and (tonumber(redis.call('ZSCORE', key('leases'), job.id)) or 0) <= now
end

local function vouch(id)
  redis.call('HSET', key('job', id), 'history', history())
end

local function last_sure_seq(id)
  local earlier = load(id, 'doubt_after').doubt_after
  return math.min(redis.call('XLEN', key('log', id)), earlier or math.huge)
end

local function doubt(id, name)
  redis.call('HSET', key('job', id), 'doubt', name, 'doubt_after', last_sure_seq(id))
  vouch(id)
end

-- Call it before the job's log grows or its lease is renewed.
local function doubt_unless_held(job) -- loaded with its `history`
  if nobody_can_vouch(job) then
    doubt(job.id, history())
  end
end
