-- Fair shares of one queue.
--
-- `served` holds each tenant's tokens divided by its weight, and the CLOCK: how far the least served
-- of those that wait has come. Each pool's `backlog` holds the tenants that have jobs in it, least
-- served first. One that arrives owing nothing is `fresh`: it goes first, by a negative score, and
-- is counted from the clock, so that idle time earns no credit.
local CLOCK = '#clock'
local FRESH = 4e15
local MOST_CREDIT = 16384 -- of a tenant whose jobs waited for a worker that could run them
local SHARES_KEPT_MS = 86400 * 1000
local weights = {}

local function weight_of(tenant)
  weights[tenant] = weights[tenant] or tonumber(redis.call('HGET', key('tenant', tenant), 'weight')) or 1
  return weights[tenant]
end

local function backlog_of(queue, pool)
  return key('backlog', queue.name .. '\n' .. pool)
end

-- A script works on copies, until `save_shares`. If the key expired while jobs waited, the backlog
-- still has the scores.
local function served(queue, tenant)
  if not queue.served[tenant] then
    local backlog = backlog_of(queue, '')
    local stored = redis.call('ZSCORE', key('served', queue.name), tenant)
    if tenant == CLOCK then
      queue.served[CLOCK] = math.max(stored or redis.call('ZRANGE', backlog, -1, -1, 'WITHSCORES')[2] or 0, 0)
    else
      queue.served[tenant] =
        math.max(stored or redis.call('ZSCORE', backlog, tenant) or 0, served(queue, CLOCK) - MOST_CREDIT, 0)
    end
  end
  return queue.served[tenant]
end

local function charge(queue, tenant, tokens)
  queue.served[tenant] = math.max(served(queue, tenant) + tokens / weight_of(tenant), 0)
  queue.charged = queue.charged or {}
  queue.charged[tenant] = true
end

-- Corrects the estimates by which a tenant was charged. While no other tenant waits, the clock
-- follows, so that this makes neither debt nor credit.
local function correct_charge(queue, tenant, tokens, is_alone, pools)
  if not redis.call('ZSCORE', key('served', queue.name), tenant) then
    return -- it has been erased since its job started, or is as far behind as counts
  end
  local before = served(queue, tenant)
  charge(queue, tenant, tokens)
  local after, clock = served(queue, tenant), served(queue, CLOCK)
  if is_alone then
    queue.served[CLOCK] = math.max(after, clock + math.min(after - before, 0))
  end
  for _, pool in ipairs(tokens < 0 and pools or {}) do
    redis.call('ZADD', backlog_of(queue, pool), 'XX', 'LT', after, tenant)
  end
end

local function save_shares(queue)
  if queue.charged then
    local name = key('served', queue.name)
    queue.charged[CLOCK] = true
    for tenant in pairs(queue.charged) do
      redis.call('ZADD', name, queue.served[tenant], tenant)
    end
    prune(name, served(queue, CLOCK) - MOST_CREDIT)
    redis.call('PEXPIRE', name, SHARES_KEPT_MS)
  end
end

-- Returns whether the tenant had no jobs in the pool.
local function join_backlog(queue, pool, tenant)
  local backlog = backlog_of(queue, pool)
  if not redis.call('ZSCORE', backlog, tenant) then
    local score = served(queue, tenant)
    redis.call('ZADD', backlog, score > served(queue, CLOCK) and score or now - FRESH, tenant)
    return true
  end
end

-- Returns whether that leaves the pool empty.
local function leave_backlog(queue, pool, tenant)
  redis.call('ZREM', backlog_of(queue, pool), tenant)
  return redis.call('EXISTS', backlog_of(queue, pool)) == 0
end

-- The least served tenant with jobs in one of the pools: {name, pool, served, is_fresh}, or nil.
local function least_served(queue, pools)
  local best, best_score
  for _, pool in ipairs(pools) do
    local backlog = backlog_of(queue, pool)
    local first = redis.call('ZRANGE', backlog, 0, 1, 'WITHSCORES')
    local score = tonumber(first[2])
    -- Other charges than refunds reach a backlog here, when it matters who is first.
    while first[3] and score >= 0 and score ~= served(queue, first[1]) and has_budget() do
      redis.call('ZADD', backlog, served(queue, first[1]), first[1])
      first = redis.call('ZRANGE', backlog, 0, 1, 'WITHSCORES')
      score = tonumber(first[2])
      spend(256)
    end
    score = score and score >= 0 and served(queue, first[1]) or score
    if score and score < (best_score or math.huge) then
      best, best_score = { name = first[1], pool = pool, is_fresh = score < 0 }, score
    end
  end
  if best then
    best.served = best.is_fresh and served(queue, CLOCK) or best_score
  end
  return best
end

-- Charges for a job that starts while `least` is the least served.
local function charge_start(queue, tenant, tokens, least)
  queue.served[CLOCK] = math.max(served(queue, CLOCK), least.served)
  if least.is_fresh and least.name == tenant then
    queue.served[tenant] = math.max(served(queue, tenant), least.served)
    redis.call('ZADD', backlog_of(queue, least.pool), 'XX', served(queue, tenant), tenant)
  end
  charge(queue, tenant, tokens)
end

-- A tenant may go out of turn while it is ahead by less than a few times the tokens that this saves.
local LEAD_PER_SAVED_TOKEN = 4

local function may_go_first(queue, tenant, saved_tokens, least)
  return tenant == least.name
    or (served(queue, tenant) - least.served) * weight_of(tenant) <= LEAD_PER_SAVED_TOKEN * saved_tokens
end
