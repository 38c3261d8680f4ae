-- The jobs that wait for one model at one priority.
--
-- `waiting` holds them all, by time of submit. To choose among them, each is also in one `pool`,
-- which says who may take it, and there in the line of its tenant. A pool is COMMON, `@<worker>`
-- for the worker that it was routed to, or what a worker must have for it (see needs.lua), after
-- SUSPECTS if it must run alone. `pools` lists those of the last kind.
-- `depths` counts the jobs in lines, for each tenant and in ALL.
--include shares
local PRIORITIES = { 'interactive', 'normal', 'batch' }
local HANDED_BACK = 4e15 -- taken off a job's score, which makes it negative and first in line
local COMMON, SUSPECTS, ALL = '', '!', '#all'

local function queue_of(model, priority)
  local name = priority .. ':' .. model
  return { name = name, model = model, priority = priority, waiting = key('waiting', name),
    depths = key('depths', name), served = {} }
end

local function line_of(queue, pool, tenant)
  return key('line', queue.name .. '\n' .. tenant .. '\n' .. pool)
end

-- A tenant's jobs by the hashes of their prompts, where those that share a prefix are neighbours.
local function prefixes_of(queue, tenant)
  return key('prefixes', queue.name .. (tenant ~= '' and '\n' .. tenant or ''))
end

local function prefix_entry(job)
  return job.prefix .. '.' .. job.created .. '.' .. job.id
end

local function is_routed(pool)
  return pool:sub(1, 1) == '@'
end

local function is_suspects(pool)
  return pool:sub(1, 1) == SUSPECTS
end

local function count_waiting(queue, tenant)
  -- An older worker takes jobs out of `waiting` alone.
  return math.min(redis.call('HGET', queue.depths, tenant) or 0, redis.call('ZCARD', queue.waiting))
end

-- Returns whether none is left.
local function add_depth(queue, field, count)
  if redis.call('HINCRBY', queue.depths, field, count) <= 0 then
    return redis.call('HDEL', queue.depths, field)
  end
end

-- `members` are score, id, score, id, ...
local function add_to_line(queue, pool, tenant, members)
  local count = redis.call('ZADD', line_of(queue, pool, tenant), unpack(members))
  add_depth(queue, tenant, count)
  add_depth(queue, ALL, count)
  if join_backlog(queue, pool, tenant) and pool ~= COMMON and not is_routed(pool) then
    redis.call('HSET', key('pools', queue.name), pool, 1)
  end
end

local function remove_from_line(queue, pool, tenant, id)
  local line = line_of(queue, pool, tenant)
  if redis.call('ZREM', line, id) == 1 then
    add_depth(queue, ALL, -1)
    if add_depth(queue, tenant, -1) then
      redis.call('HDEL', key('overtakes'), queue.name .. '\n' .. tenant)
    end
  end
  if is_routed(pool) then
    redis.call('ZREM', key('routed', queue.name), id)
  end
  if redis.call('EXISTS', line) == 0 and leave_backlog(queue, pool, tenant) and pool ~= COMMON then
    redis.call('HDEL', key('pools', queue.name), pool)
  end
end

-- What the functions below need of a job's record.
local QUEUE_FIELDS = { 'tenant', 'pool', 'prefix', 'created' }

local function leave_pool(queue, job)
  if job.pool then
    remove_from_line(queue, job.pool, job.tenant or '', job.id)
    if is_routed(job.pool) and job.prefix then -- see routing.lua
      redis.call('ZREM', key('cached', queue.model), job.prefix .. '.' .. job.pool:sub(2))
    end
  end
end

-- Puts a job that is in `waiting` in a pool.
local function move(queue, job, pool)
  local score = redis.call('ZSCORE', queue.waiting, job.id)
  leave_pool(queue, job)
  if score then
    redis.call('HSET', key('job', job.id), 'pool', pool)
    add_to_line(queue, pool, job.tenant or '', { score, job.id })
  end
end

local function dequeue(queue, job)
  redis.call('ZREM', queue.waiting, job.id)
  leave_pool(queue, job)
  if job.prefix and job.prefix ~= '' then
    redis.call('ZREM', prefixes_of(queue, job.tenant or ''), prefix_entry(job))
  end
end
