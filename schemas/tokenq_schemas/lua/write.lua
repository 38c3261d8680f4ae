#!lua flags=allow-oom
-- Everything that a worker's jobs produced since its last write. Safe to repeat.
-- Arguments: lines of "id fence seq event"; then for each job with more to say: id, fence, the seq
--   of its last event, progress as JSON or '', and an ending: '', or `completed` with the output,
--   or `failed` with the failure, or `hand_back` with the reason.
-- Returns: {id, fence, word, length of the log} for each job whose write was refused. `fenced`: the
--   job is no longer this claim's. `behind`: Redis lost events, which must be sent again.
--include hand_back
local NOTE_FIELDS = 6

local refused, lengths = {}, {}

-- The length of the job's log, or nil if this claim cannot write after `seq`.
local function writable(id, fence, seq)
  local claim = id .. ' ' .. fence
  local length = lengths[claim]
  if length == false then
    return
  elseif not length then
    length = redis.call('HGET', key('job', id), 'fence') == fence
      and redis.call('XLEN', key('log', id))
  end
  if length == 0 then -- evicted or deleted, and with it events that this claim cannot send again
    redis.call('HDEL', key('job', id), 'started', 'progress')
    hand_back(id, 'rewound')
    length = false
  end
  if not length or length < seq then
    refused[#refused + 1] = { id, fence, length and 'behind' or 'fenced', length or 0 }
    lengths[claim] = false
    return
  end
  lengths[claim] = math.max(length, seq + 1)
  return length
end

for id, fence, seq, event in ARGV[2]:gmatch('(%S+) (%S+) (%d+) ([^\n]+)') do
  local before = seq - 1
  if writable(id, fence, before) == before then
    publish(id, seq, event)
  end
end

for first = 3, #ARGV, NOTE_FIELDS do
  local id, fence, seq, progress, ending, detail = unpack(ARGV, first, first + NOTE_FIELDS - 1)
  -- A longer log means that this call was held up on the way, and overtaken by its repeat.
  if writable(id, fence, tonumber(seq)) == tonumber(seq) then
    if progress ~= '' then
      redis.call('HSET', key('job', id), 'progress', progress)
      redis.call('HSETNX', key('job', id), 'first_token', now)
    end
    if ending == 'completed' then
      finish(id, 'completed', detail)
    elseif ending == 'failed' then
      finish(id, 'failed', nil, detail)
    elseif ending == 'hand_back' then
      hand_back(id, detail)
    end
  end
end
return refused
