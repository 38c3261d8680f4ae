#!lua flags=allow-oom
-- Starts as many of a model's waiting jobs as the worker has room for, best first, and as far as
-- the budget goes.
-- A claim whose answer is lost is undone by its lease.
-- Returns: for each job {id, priority, request, crashes, sequences, tokens to compute, prefix,
--   progress, seq, how it starts, microseconds since submit, format, the model or adapter that it
--   names}. It starts `new` or `resumed`. Or `full`; see memory.lua.
-- Events: `started`, on a job's first claim; Celery's task-received and task-started.
--include finish order ahead
local model, worker, fence, anchor = ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local most_jobs = tonumber(ARGV[6])
local room = { slots = tonumber(ARGV[7]), tokens = tonumber(ARGV[8]) }
local urgent_room = { slots = tonumber(ARGV[9]), tokens = tonumber(ARGV[10]) }

local function start(job)
  local record = key('job', job.id)
  doubt_unless_held(job)
  redis.call('HSET', record, 'state', 'running', 'fence', fence, 'worker', worker,
    job.started and 'resumed' or 'started', now)
  redis.call('ZADD', key('leases'), now + config.lease * SECOND, job.id)
  announce('received', job.id, worker, describe_task(job))
  announce('started', job.id, worker, {})
  if job.started then
    local seq = redis.call('XLEN', key('log', job.id))
    if seq == 0 then -- evicted or deleted
      doubt(job.id, now)
    end
    return seq, 'resumed'
  elseif job.runs then -- it starts again from nothing
    redis.call('HSET', record, 'resumed', now)
  end
  if job.deadline then -- the queue timeout no longer applies
    redis.call('HSET', record, 'due', job.deadline)
    redis.call('ZADD', key('deadlines'), job.deadline, job.id)
  elseif job.due then
    redis.call('HDEL', record, 'due')
    redis.call('ZREM', key('deadlines'), job.id)
  end
  return publish_next(job.id, '"type":"started"'), 'new'
end

-- The share of the prompt that the job before it does not put in the engine's cache.
local function tokens_to_compute(job)
  local prefix = job.prefix or ''
  return math.ceil(job.size * (1 - shared_chunks(anchor, prefix) / (#prefix / HASH_CHARS + 1)))
end

if make_room() then
  return 'full'
end
local claims = {}

local function claim_from(queue, limit)
  -- One worker's share at a time, so that a burst spreads over the idle ones.
  local share = math.ceil(redis.call('ZCARD', queue.waiting) / math.max(count_workers(model), 1))
  local tries = share -- jobs that turn out to have expired count too
  while #claims < most_jobs and limit.slots > 0 and limit.tokens > 0 and tries > 0 and has_budget() do
    tries = tries - 1
    local id = next_in(queue, anchor)
    if not id then
      return
    end
    local job = load(id, 'state', 'model', 'priority', 'created', 'started', 'prefix', 'size',
      'sequences', 'crashes', 'request', 'progress', 'due', 'deadline', 'format', 'history', 'runs')
    if job.started and job.state == 'queued' then
      doubt_unless_held(job)
      if not catch_up(id) then
        return -- it is still first in line, for the next claim
      end
      job.progress = load(id, 'progress').progress
    end
    spend(FINISH_COST / 2 + #(job.request or '') + #(job.progress or ''))
    dequeue(queue, job)
    if job.state == 'queued' and not expire_if_due(job) then
      local seq, how = start(job)
      local crashes, sequences = tonumber(job.crashes) or 0, tonumber(job.sequences) or 1
      local tokens = tokens_to_compute(job)
      claims[#claims + 1] = { id, job.priority, job.request or '', crashes, sequences, tokens,
        job.prefix or '', job.progress or '', seq, how, now - job.created, tonumber(job.format),
        job.model }
      for _, left in ipairs({ room, urgent_room }) do
        left.slots, left.tokens = left.slots - sequences, left.tokens - tokens
      end
      anchor = job.prefix ~= '' and job.prefix or anchor
      if crashes >= config.suspect_crashes then
        most_jobs = 0 -- the worker has less room from here on
      end
    end
  end
end

for _, priority in ipairs(PRIORITIES) do
  local queue = queue_of(model, priority)
  claim_from(queue, priority == 'interactive' and urgent_room or room)
  match_markers(queue)
  if redis.call('EXISTS', queue.waiting) == 1 then
    most_jobs = 0 -- no lower priority starts while this one waits
  end
end
return claims
