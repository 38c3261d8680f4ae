--include finish
local FIRST_RUNS, MOST_RUNS = 4, 16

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

-- Puts a running job first in line with its tokens kept. `reason` is `shutdown`, `preempted` or
-- `rewound`, which cost nothing, or `engine_died` or `lease_expired`, which count as a crash.
local function hand_back(id, reason)
  local job = load(id, 'state', 'base', 'priority', 'created', 'worker', 'crashes', 'started',
    'resumed', 'runs')
  spend(FINISH_COST)
  redis.call('ZREM', key('leases'), id)
  if job.state ~= 'running' then
    return
  end
  note_run(job, reason)
  if reason == 'engine_died' or reason == 'lease_expired' then
    local crashes = (job.crashes or 0) + 1
    if crashes >= config.max_crashes then
      return finish(id, 'failed', nil, failure_of('crashed', 'its engine or worker died '
        .. crashes .. ' times while running it, the last ones with no other job'))
    end
    redis.call('HSET', key('job', id), 'crashes', crashes)
  end
  redis.call('HSET', key('job', id), 'state', 'queued')
  redis.call('HDEL', key('job', id), 'fence')
  local queue = queue_of(job.base, job.priority)
  redis.call('ZADD', queue.waiting, job.created - HANDED_BACK, id)
  match_markers(queue)
  redis.call('HINCRBY', key('counts', job.base), reason, 1)
  announce('retried', id, job.worker, { exception = reason })
end
