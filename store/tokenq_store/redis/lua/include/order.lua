-- Which of a tenant's jobs starts next: the oldest, unless another shares more of its prompt with
-- the `anchor`, which is a prompt that this worker has cached.
--include queue prefixes
local MOST_OVERTAKES = 128 -- in a row
local OVERTAKE_WINDOW = 600 * SECOND -- no job overtakes one that is older by more than this

local function oldest_of(queue, pools, tenant)
  local oldest
  for _, pool in ipairs(pools) do
    local first = redis.call('ZRANGE', line_of(queue, pool, tenant), 0, 0, 'WITHSCORES')
    if first[1] and (not oldest or tonumber(first[2]) < oldest.score) then
      oldest = { id = first[1], score = tonumber(first[2]), pool = pool, tenant = tenant }
    end
  end
  return oldest
end

-- The job of an entry in a tenant's prefixes, if it is in one of the pools.
local function job_at(queue, pools, tenant, entry)
  local prefix, created, id = entry:match('^(%x+)%.(%d+)%.(.+)$')
  local job = load(id, 'state', 'pool', 'size')
  if job.state ~= 'queued' then -- its record was removed behind our back
    redis.call('ZREM', prefixes_of(queue, tenant), entry)
  elseif job.pool and pools[job.pool] then
    job.tenant, job.prefix, job.created, job.size = tenant, prefix, tonumber(created), tonumber(job.size)
    return job
  end
end

local function closest_sibling(queue, pools, tenant, anchor, to_beat, latest)
  local best
  for _, side in neighbours(prefixes_of(queue, tenant), anchor) do
    for _, entry in ipairs(side) do
      local shared = shared_tokens(anchor, entry:match('^%x+'))
      if shared <= to_beat then
        break
      end
      local job = job_at(queue, pools, tenant, entry)
      if job and job.created <= latest then
        best, to_beat = job, shared
      end
    end
  end
  return best, to_beat
end

-- Returns {id, pool, tenant, shared: its tokens in common with the anchor, overtakes: how many have
-- then gone before the oldest, ends_run: true if it is the oldest and would have been overtaken}.
local function next_of(queue, pools, tenant, anchor)
  local oldest = oldest_of(queue, pools, tenant)
  if not oldest or oldest.score < 0 or not anchor or queue.priority == 'interactive' then
    return oldest
  end
  local overtakes = tonumber(redis.call('HGET', key('overtakes'), queue.name .. '\n' .. tenant)) or 0
  oldest.shared = shared_tokens(anchor, load(oldest.id, 'prefix').prefix or '')
  oldest.overtakes, oldest.ends_run = overtakes > 0 and 0, overtakes >= MOST_OVERTAKES
  if not oldest.ends_run then
    local sibling, shared =
      closest_sibling(queue, pools, tenant, anchor, oldest.shared, oldest.score + OVERTAKE_WINDOW)
    if sibling then
      sibling.shared, sibling.overtakes = shared, overtakes + 1
      return sibling
    end
  end
  return oldest
end

-- Call it when the job that `next_of` gave starts.
local function note_overtakes(queue, choice)
  if choice.overtakes then
    redis.call('HSET', key('overtakes'), queue.name .. '\n' .. choice.tenant, choice.overtakes)
  end
end

-- The job that goes on from a place: one whose prompt came later, is longer, and starts the same.
local function turn_of(queue, pools, place)
  for _, entry in ipairs(redis.call('ZRANGEBYLEX', prefixes_of(queue, place.tenant),
    '[' .. place.prefix, '(' .. place.prefix .. '~', 'LIMIT', 0, NEIGHBOURS)) do
    local job = job_at(queue, pools, place.tenant, entry)
    if job and job.created > place.since and job.size >= place.least_size then
      return job
    end
  end
end
