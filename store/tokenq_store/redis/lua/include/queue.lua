-- The jobs that wait for one model at one priority.
--
-- `waiting` holds them by time of submit, and `prefixes` by the hashes of their prompts. The Celery
-- list holds one marker for each, which wakes one waiting worker. Markers are all alike, so a job
-- can leave from anywhere in the line at O(log n) while the list's length stays true.
local PRIORITIES = { 'interactive', 'normal', 'batch' }
local HANDED_BACK = 4e15 -- taken off a job's score, which makes it negative and first in line
local MOST_MARKERS_AT_ONCE = 2000

local function queue_of(model, priority)
  local name = priority .. ':' .. model
  return {
    name = name,
    waiting = key('waiting', name),
    prefixes = key('prefixes', name),
    markers = key('queue', model) .. MARKER_SUFFIXES[priority],
  }
end

-- Makes the number of markers that of the waiting jobs, which also replaces lost ones.
local function match_markers(queue)
  local missing = redis.call('ZCARD', queue.waiting) - redis.call('LLEN', queue.markers)
  if missing > 0 then
    local markers = {}
    for i = 1, math.min(missing, MOST_MARKERS_AT_ONCE) do
      markers[i] = '1'
    end
    redis.call('LPUSH', queue.markers, unpack(markers))
  elseif missing < 0 then
    redis.call('RPOP', queue.markers, -missing)
  end
end

local function prefix_entry(prefix, created, id)
  return prefix .. '.' .. created .. '.' .. id
end

local function dequeue(queue, job)
  redis.call('ZREM', queue.waiting, job.id)
  if job.prefix and job.prefix ~= '' then
    redis.call('ZREM', queue.prefixes, prefix_entry(job.prefix, job.created, job.id))
  end
end
