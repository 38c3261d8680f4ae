#!lua flags=allow-oom
-- Starts as many of a model's waiting jobs as the worker has room for, best first, and as far as
-- the budget goes. A claim whose answer is lost is undone by its lease.
-- Arguments: a `Room` and the `Claimer`'s news, both as JSON; see claims.py.
-- Returns: the fields of `Outcome`, and the numbers of the claims whose prefixes are the new
--   anchors. Or `full`; see memory.lua.
-- Events: `started`, on a job's first claim; Celery's task-received and task-started.
--include start choice adopt memory
local ask = setmetatable(cjson.decode(ARGV[2]), { __index = cjson.decode(ARGV[3]) })
ask.cache = ask.cache ~= cjson.null and ask.cache
local model, worker, cache = ask.model, ask.worker, ask.cache
local fleet_size = redis.call('ZCARD', key('loads', model))
local claims, seen, new_anchors, held, look_again = {}, {}, {}, false, -1
local is_open = ask.is_open

local function has_room(priority)
  local room = ask.allowed[priority]
  return is_open and room.slots > 0 and room.tokens > 0
end

local function look_again_in(microseconds)
  look_again = look_again < 0 and microseconds or math.min(look_again, microseconds)
end

local function use_room(job, tokens, needed)
  local slots = math.min(job.sequences or 1, ask.slots)
  for rank = #PRIORITIES, 1, -1 do
    local room = ask.allowed[PRIORITIES[rank]]
    room.slots, room.tokens = room.slots - slots, room.tokens - tokens
    if PRIORITIES[rank] == job.priority then
      break
    end
  end
  ask.free_slots = ask.free_slots - slots
  if cache then
    cache.free = cache.free - needed
  end
  if cache and cache.is_crowded then
    cache.residents[job.tenant or ''] = true
  end
end

local function note_prefix(job, choice)
  -- A job with no prefix that ends a run drops the anchor, or those behind it would each wait for one.
  if job.prefix ~= '' or choice.ends_run then
    ask.anchors[choice.tenant], ask.last_tenant = job.prefix ~= '' and job.prefix or nil, choice.tenant
    new_anchors[#new_anchors + 1] = #claims
  end
  if job.prefix ~= '' and fleet_size > 1 then
    redis.call('ZADD', key('cached', model), 0, job.prefix .. '.' .. worker)
  end
end

-- Returns `started`, `skipped` if it has left the pool, `held` or `later`.
local function try(queue, choice, least, waiting)
  local job = load(choice.id, unpack(START_FIELDS))
  spend(START_COST)
  if job.state ~= 'queued' or job.pool ~= choice.pool then -- it went behind our back
    remove_from_line(queue, choice.pool, choice.tenant, choice.id)
    if job.state ~= 'queued' then
      redis.call('ZREM', queue.waiting, choice.id)
    end
    if redis.call('HEXISTS', queue.depths, choice.tenant) == 0 then
      redis.call('UNLINK', prefixes_of(queue, choice.tenant))
    end
    return 'skipped'
  end
  if job.due and tonumber(job.due) <= now then -- the next sweep or reader ends it
    dequeue(queue, job)
    return 'skipped'
  end
  local is_suspect, other_pool = is_suspects(job.pool), pool_for_needs(model, worker, job)
  if other_pool then
    move(queue, job, other_pool)
    if not queue[other_pool] then
      queue[other_pool] = true
      wake_for_needs(queue, other_pool)
    end
    return 'skipped'
  end
  job.prefix, job.size = job.prefix or '', tonumber(job.size) or 1
  local shared = choice.shared or shared_tokens(ask.anchors[choice.tenant] or '', job.prefix)
  local needed = cache and cache_needed(cache, job, choice.kept or shared)
  if cache and not (choice.is_turn or is_suspect or may_enter(cache, job, shared, waiting - 1)) then
    held = { job.prefix, job.size, now - job.created, choice.tenant }
    return 'held'
  elseif not prepare(job) then
    return 'later'
  end
  shared = math.max(shared, is_routed(job.pool) and job.cached or 0)
  local request, tokens = load(job.id, 'request').request or '', math.ceil(math.max(job.size - shared, 1))
  spend(#request + #(job.progress or ''))
  note_overtakes(queue, choice)
  charge_start(queue, choice.tenant, tokens, least)
  dequeue(queue, job)
  local seq, how = start(job, worker, ask.fence)
  claims[#claims + 1] = { job.id, job.priority, request, tonumber(job.sequences) or 1, tokens, job.prefix,
    job.progress or '', seq, how, now - job.created, tonumber(job.format), job.model, choice.tenant,
    job.size, now, is_suspect and 1 or 0 }
  use_room(job, tokens, needed)
  note_prefix(job, choice)
  return 'started'
end

-- Tries the job that is next, or else a turn whose place is kept. Returns what `try` does.
local function try_next(queue, pools, least, waiting, next_turn)
  local choice = not least.is_fresh and next_turn(least) or next_job(ask, queue, pools, least)
  if not choice then -- its line was removed behind our back
    remove_from_line(queue, least.pool, least.name, '')
    return 'skipped'
  end
  local outcome = try(queue, choice, least, waiting)
  choice = outcome == 'held' and next_turn(least)
  if choice then
    held = false
    return try(queue, choice, least, waiting)
  end
  return outcome
end

-- Returns whether jobs that this worker could take are left waiting.
local function claim_from(queue, pools, waiting)
  local next_turn = turns_in(ask, queue, pools, seen)
  -- One worker's share at a time, so that a burst spreads over the idle ones.
  local share = math.min(math.ceil(waiting / math.max(fleet_size, 1)), ask.most_jobs - #claims)
  local may_take_over = fleet_size > 1 or redis.call('EXISTS', key('routed', queue.name)) == 1
  local outcome
  repeat
    local least = least_served(queue, pools)
    if not has_room(queue.priority) then
      return least
    elseif outcome == 'later' or not has_budget() or (least and share <= 0) then
      look_again = 0
      return true
    end
    local wait = (not least or may_take_over) and take_over(queue, least)
    may_take_over = may_take_over and wait == 0
    if wait ~= 0 and not least then
      return wait and look_again_in(wait)
    end
    outcome = wait ~= 0 and try_next(queue, pools, least, waiting, next_turn)
    if outcome == 'started' then
      share, waiting = share - 1, waiting - 1
    end
  until outcome == 'held'
  return true
end

local function isolate(queue, pools)
  local suspect, least = next_suspect(queue, pools)
  if suspect and try(queue, suspect, least, 1) == 'started' then
    redis.call('SET', key('isolating', model), worker, 'EX', 86400)
    is_open = false
  elseif suspect then
    look_again = 0
  end
end

-- Tells Redis how busy the worker is now. Returns what it has no room for.
local function report()
  local shut, level = {}, held and HOLDING or FREE
  if ask.free_slots <= 0 then
    shut[1], level = 'free', math.max(level, MARGIN)
  end
  for _, priority in ipairs(PRIORITIES) do
    if not has_room(priority) then
      shut[#shut + 1] = priority
      level = math.max(level, ({ interactive = CLOSED, normal = URGENT_ONLY, batch = NO_BATCH })[priority])
    end
  end
  redis.call('ZADD', key('loads', model), level * LEVEL + ask.jobs + #claims, worker)
  if fleet_size > 1 then
    redis.call('HSET', key('engines', model), 'cache', ask.cache_tokens, 'rate', ask.prefill_rate,
      'spare ' .. worker, ask.spare_tokens)
  end
  return shut, level
end

if make_room() then
  return 'full'
end
for _, prefix in ipairs(ask.evicted) do
  redis.call('ZREM', key('cached', model), prefix .. '.' .. worker)
end
if is_open and redis.call('GET', key('isolating', model)) == worker then
  redis.call('DEL', key('isolating', model))
end

local left_waiting, holds_higher
for _, priority in ipairs(PRIORITIES) do
  local queue = queue_of(model, priority)
  local waiting = redis.call('ZCARD', queue.waiting)
  local pools, suspects = {}, {}
  if waiting > 0 or redis.call('EXISTS', queue.depths) == 1 then
    adopt(queue, waiting > (tonumber(redis.call('HGET', queue.depths, ALL)) or 0))
    pools, suspects = pools_for(ask, queue)
  end
  for tenant, tokens in pairs(ask.charges[priority] or {}) do
    correct_charge(queue, tenant, tokens, waiting == 0 or count_waiting(queue, tenant) == waiting, pools)
  end
  -- No lower priority starts while a higher one waits.
  if pools[1] and is_open and not left_waiting and not is_paused(model) then
    if not holds_higher then
      isolate(queue, suspects)
    end
    left_waiting = claim_from(queue, pools, math.max(waiting, 1)) and queue
  end
  holds_higher = holds_higher or ask.holds[priority] or #claims > 0
  save_shares(queue)
end

local shut, level = report()
if left_waiting and level > TAKES[left_waiting.priority] then
  wake_for(left_waiting, 1)
end
return { claims, shut, look_again, seen, held or {}, new_anchors }
