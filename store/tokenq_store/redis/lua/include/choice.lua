-- Which job of a queue a worker takes next; see docs/scheduling.md. `ask` is the argument of
-- claim.lua, and `pools` are those that the worker may take from, as a list and as a set.
--include order needs routing
local LITTLE_OF_ITS_OWN = 2 * CHUNK_TOKENS -- too little of a prompt to keep a place for

-- Also returns those of suspects.
local function pools_for(ask, queue)
  local pools, suspects = { COMMON }, {}
  if redis.call('EXISTS', backlog_of(queue, '@' .. ask.worker)) == 1 then
    pools[2] = '@' .. ask.worker
  end
  for _, pool in ipairs(redis.call('HKEYS', key('pools', queue.name))) do
    if can_serve(queue.model, ask.worker, pool) then
      table.insert(is_suspects(pool) and suspects or pools, pool)
    end
  end
  for _, pool in ipairs(pools) do
    pools[pool] = true
  end
  return pools, suspects
end

-- The least served tenant's next job, unless the tenant before can go on with a cached prompt.
local function next_job(ask, queue, pools, least)
  local last = ask.last_tenant
  if last ~= least.name and not least.is_fresh and ask.anchors[last] then
    local choice = next_of(queue, pools, last, ask.anchors[last])
    if choice and (choice.shared or 0) > 0 and may_go_first(queue, last, choice.shared, least) then
      return choice
    end
  end
  return next_of(queue, pools, least.name, ask.anchors[least.name])
end

-- The tokens that a job would add to the cache, if it shares so many with what is there.
local function cache_needed(cache, job, shared)
  return math.max(job.size - shared, 0) * cache.scale + cache.per_sequence * (job.sequences or 1)
end

-- Whether a job fits beside the conversations in progress. A prompt that is larger than the cache
-- will be refused or cut, so the line does not wait for room for it.
local function may_enter(cache, job, shared, others_waiting)
  local needed = cache_needed(cache, job, shared)
  if job.priority == 'interactive' or cache.free >= cache.size or job.size * cache.scale > cache.size
    or (cache.is_crowded and not cache.residents[job.tenant or '']) then
    return true
  elseif not cache.is_strict then
    return job.size - shared <= LITTLE_OF_ITS_OWN or cache.free > needed / 2
  end
  return needed + math.min(cache.headroom, needed * others_waiting) <= cache.free
end

-- A function that gives the turns which wait for the worker's places, one by one. Those that cannot
-- start go into `seen`.
local function turns_in(ask, queue, pools, seen)
  local position = 0
  return function(least)
    while position < #ask.places do
      position = position + 1
      local place = ask.places[position]
      local turn = place.priority == queue.priority and turn_of(queue, pools, place)
      spend(256)
      if turn then
        turn.shared, turn.is_turn = shared_tokens(place.prefix, place.prefix), true
        turn.kept = place.is_kept and place.least_size or 0
        local fits = place.is_kept or not ask.cache or cache_needed(ask.cache, turn, 0) <= ask.cache.free
        if fits and may_go_first(queue, place.tenant, turn.shared, least) then
          return turn
        end
        seen[#seen + 1] = { turn.prefix, turn.size, now - turn.created }
      end
    end
  end
end

-- Opens a job that has waited for another worker for long enough, and returns 0; or else the
-- microseconds until there is one. Beside other work, `least`, that takes longer unless it is its
-- tenant's turn.
local function take_over(queue, least)
  local first = redis.call('ZRANGE', key('routed', queue.name), 0, NEIGHBOURS - 1, 'WITHSCORES')
  for i = 1, #first, 2 do
    local overdue = now - first[i + 1]
    if overdue < 0 then
      return -overdue
    end
    local tenant = least and (load(first[i], 'tenant').tenant or '')
    if not least or overdue > MOST_WAIT or (tenant ~= least.name and served(queue, tenant) <= least.served) then
      unroute(queue, first[i])
      spend(512)
      return 0
    end
  end
end

-- A job that may be killing engines, if no other worker is trying one alone.
local function next_suspect(queue, pools)
  local least = least_served(queue, pools)
  local other = least and redis.call('GET', key('isolating', queue.model))
  if least and not (other and is_alive(queue.model, other)) then
    return oldest_of(queue, pools, least.name), least
  end
end
