#!lua flags=allow-oom
-- What a worker's jobs produced since its last write, up to a budget. Safe to repeat.
-- Arguments: lines of "id fence seq,tokens event", with the job's tokens up to that event; then for
--   each job with more to say: id, fence, the seq of its last event, progress as JSON or '', and
--   news: '', or `generated` with its tokens so far, or `completed` with the output or ''
--   if that is large, or `failed` with the failure, or `hand_back` with the reason, or `split` if a
--   step took several events. For ahead.lua: `ahead` with "seq tokens event", `all_ahead` with the
--   last seq, and `caught_up` once all of those are among the lines.
-- Returns: {id, fence, word, length of the log} for each job whose write was refused. `fenced`: the
--   job is no longer this claim's. `behind`: Redis lost events, which must be sent again.
--include hand_back ahead
local LINE = '((%S+) (%S+)) (%d+),(%d+) ([^\n]+)'
local NOTE_FIELDS = 6
local ALLOWANCE_STEP = 64 -- tokens; see limits.lua

local refused, lengths, allowances, may_have_outgrown = {}, {}, {}, {}
local some_lease_ran_out = redis.call('ZCOUNT', key('leases'), '-inf', now) > 0

-- The length of the job's log, or nil if this claim, "id fence", cannot write after `seq`.
local function writable(claim, id, fence, seq)
  local length = lengths[claim]
  if length == false then
    return
  elseif not length then
    local job = redis.call('HMGET', key('job', id), 'fence', 'allowance')
    length = job[1] == fence and redis.call('XLEN', key('log', id))
    allowances[claim] = job[2]
    if length and some_lease_ran_out then
      doubt_unless_held(load(id, 'history'))
    end
  end
  if length == 0 then -- evicted or deleted, and with it events that this claim cannot send again
    doubt(id, now)
    hand_back(id, 'rewound')
    redis.call('HDEL', key('job', id), 'started', 'progress')
    redis.call('UNLINK', key('ahead', id))
    length = false
  end
  if not length or length < seq then
    refused[#refused + 1] = { id, fence, length and 'behind' or 'fenced', length or 0 }
    lengths[claim] = false
    return
  end
  lengths[claim] = length
  return length
end

for claim, id, fence, seq, tokens, event in ARGV[2]:gmatch(LINE) do
  local before = seq - 1
  if writable(claim, id, fence, before) == before then
    publish(id, seq, event, tokens)
    lengths[claim] = before + 1
    if allowances[claim] and tonumber(tokens) > tonumber(allowances[claim]) then
      may_have_outgrown[id] = true
    end
  end
end

for first = 3, #ARGV, NOTE_FIELDS do
  local id, fence, seq, progress, news, detail = unpack(ARGV, first, first + NOTE_FIELDS - 1)
  -- A longer log means that this call was held up on the way, and overtaken by its repeat.
  if writable(id .. ' ' .. fence, id, fence, tonumber(seq)) == tonumber(seq) then
    if news ~= 'hand_back' then -- a repeated one may follow a claim that it allowed, and was lost
      vouch(id)
    end
    if news == 'all_ahead' then
      close_ahead(id, detail, progress)
    elseif progress ~= '' then
      redis.call('HSET', key('job', id), 'progress', progress)
      redis.call('HSETNX', key('job', id), 'first_token', now)
      may_have_outgrown[id] = allowances[id .. ' ' .. fence] or nil -- a search publishes at its end
    end
    if news == 'completed' then
      finish(id, 'completed', detail ~= '' and detail or nil)
    elseif news == 'failed' then
      finish(id, 'failed', nil, detail)
    elseif news == 'hand_back' then
      hand_back(id, detail)
    elseif news == 'split' then
      redis.call('HSET', key('job', id), 'format', FORMAT)
    elseif news == 'ahead' then
      put_ahead(id, detail)
    elseif news == 'caught_up' then
      catch_up(id)
    end
  elseif news == 'generated' and load(id, 'last_fence').last_fence == fence then
    count_late_tokens(id, detail)
  end
end

for id in pairs(may_have_outgrown) do
  local job = load(id, 'fence', 'tenant', 'progress', 'holds', 'charged', 'allowance')
  local prompt, _, discarded = tokens_in(job.progress)
  local generated = job.fence and logged_tokens(id) + discarded
  if generated and generated > tonumber(job.allowance) then
    local tokens = prompt + generated
    settle(job, job.tenant, tokens)
    redis.call('HSET', key('job', id), 'holds', 0, 'charged', tokens, 'allowance', generated + ALLOWANCE_STEP)
    if not has_unreserved_tokens(job.tenant) then
      finish(id, 'failed', nil, failure_of('budget_spent',
        "it outgrew its estimate, and its tenant's budget had no more tokens for it: set max_tokens"))
      refused[#refused + 1] = { id, job.fence, 'fenced', 0 }
    end
  end
end
return refused
