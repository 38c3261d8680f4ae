--include finish stats
local FIRST_RUNS, MOST_RUNS = 4, 16
local TRIES_ALONE = 2

-- Adds the run that ends now to the job's story, which keeps the first ones and the latest.
local function note_run(job, reason)
  local runs = cjson.decode(job.runs or '[]')
  local number = #runs > 0 and runs[#runs][1] + 1 or 1
  -- The times are strings, as cjson would round them.
  runs[#runs + 1] = { number, job.worker, job.resumed or job.started, ('%d'):format(now), reason }
  if #runs > MOST_RUNS then
    table.remove(runs, FIRST_RUNS + 1)
  end
  redis.call('HSET', key('job', job.id), 'runs', cjson.encode(runs))
  redis.call('HDEL', key('job', job.id), 'resumed')
end

-- Whether the run that ends now has ended a choice or added tokens. If the engine died, it takes a
-- few, as a job may get through its prompt and kill the engine in the step after.
local function has_advanced(job, reason)
  local tokens, finishes = tonumber(logged_tokens(job.id)), 0
  for _ in pairs(cjson.decode(job.progress or '{}').finishes or {}) do
    finishes = finishes + 1
  end
  local tokens_before, finishes_before = unpack(words(job.reached or '0 0'))
  redis.call('HSET', key('job', job.id), 'reached', tokens .. ' ' .. finishes)
  local live_choices = math.max((job.choices or 1) - finishes, 1)
  return finishes > tonumber(finishes_before)
    or tokens - tokens_before >= (reason == 'engine_died' and PROGRESS_TOKENS * live_choices or 1)
end

-- Puts a running job first in line with its tokens kept. `reason` is `shutdown`, `preempted` or
-- `rewound`, which cost nothing, or `engine_died` or `lease_expired`, which count as a crash. Its
-- `strikes` are its crashes since it last advanced.
local function hand_back(id, reason)
  local job = load(id, 'state', 'base', 'priority', 'created', 'worker', 'crashes', 'strikes',
    'started', 'resumed', 'runs', 'reached', 'progress', 'choices', 'tenant')
  spend(FINISH_COST + #(job.progress or ''))
  redis.call('ZREM', key('leases'), id)
  if job.state ~= 'running' then
    return
  end
  note_run(job, reason)
  local crash = (reason == 'engine_died' or reason == 'lease_expired') and 1 or 0
  local strikes = has_advanced(job, reason) and 0 or (job.strikes or 0) + crash
  if strikes >= config.max_crashes then
    return finish(id, 'failed', nil, failure_of('crashed', 'its engine or worker died ' .. strikes
      .. ' times while it made no progress, the last ones with no other job'))
  end
  redis.call('HSET', key('job', id), 'state', 'queued', 'strikes', strikes, 'crashes', (job.crashes or 0) + crash)
  redis.call('HDEL', key('job', id), 'fence')
  local queue = queue_of(job.base, job.priority)
  redis.call('ZADD', queue.waiting, job.created - HANDED_BACK, id)
  move(queue, job, strikes >= config.max_crashes - TRIES_ALONE and SUSPECTS or COMMON)
  wake_for(queue, 1) -- before its worker's load falls, so that another is preferred
  add_load(job.base, job.worker, -1)
  redis.call('HINCRBY', key('counts', job.base), reason, 1)
  add_stats('model', step_at(now), job.base, { moved = 1, [reason] = 1 })
  add_stats('tenant', step_at(now), job.tenant or '', { moved = 1, weight = 100 })
  announce('retried', id, job.worker, { exception = reason })
end
