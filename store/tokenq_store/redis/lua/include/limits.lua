-- Holds tenants to their limits.
--
-- A job is let in on an estimate of its tokens, which its tenant then `holds`, and is settled when
-- it ends. One that outgrows its `allowance` of output tokens is settled as it goes.
-- `meter:<tenant>` has the sum that is `held`, the time until which its tokens a minute are `paid`
-- for, and while a budget is used up, `spent_until`.
--include queue usage archive
local MINUTE = 60 * SECOND
local known_limits = {}

local function limits_of(tenant)
  if known_limits[tenant] == nil then
    local limits = redis.call('HGET', key('tenant', tenant), 'limits')
    known_limits[tenant] = limits and cjson.decode(limits)
  end
  return known_limits[tenant]
end

-- Negative amounts give back. A meter that is off, as jobs were removed by hand, lasts a day.
local function add_to_meter(tenant, held, tokens)
  local meter, rate = key('meter', tenant), (limits_of(tenant) or {}).tokens_per_minute
  if redis.call('HINCRBY', meter, 'held', ('%d'):format(held)) < 0 then
    redis.call('HDEL', meter, 'held')
  end
  if rate then
    local paid = math.max(redis.call('HGET', meter, 'paid') or 0, now) + tokens / rate * MINUTE
    redis.call('HSET', meter, 'paid', math.floor(paid))
  end
  redis.call('EXPIRE', meter, 86400)
end

-- The longest period whose budget has no room beside these tokens, and what was spent in it.
local function full_period(tenant, held)
  local limits = limits_of(tenant) or {}
  for i = 2, 1, -1 do
    local period = periods()[i]
    local spent = limits[period.limit] and spent_in(period, tenant)
    if spent and spent + held >= limits[period.limit] then
      return period, spent
    end
  end
end

local function rank_of(priority)
  return ({ interactive = 1, normal = 2, batch = 3 })[priority]
end

local function not_allowed(limits, model, priority)
  if limits.max_priority and rank_of(priority) < rank_of(limits.max_priority) then
    return { 'not_allowed', 'max_priority', limits.max_priority }
  end
  for _, allowed in ipairs(limits.models or { model }) do
    if allowed == model then
      return
    end
  end
  return { 'not_allowed', 'models', limits.models }
end

local function count_all_waiting(tenant)
  local count = 0
  for _, model in ipairs(redis.call('HKEYS', key('models'))) do
    for _, priority in ipairs(PRIORITIES) do
      count = count + count_waiting(queue_of(model, priority), tenant)
    end
  end
  return count
end

-- Why the tenant cannot have one more job, if it cannot. For a limit that passes: {'limit', its name,
-- its amount, microseconds until then or 0 if that depends on the tenant's unfinished jobs}.
local function limit_refusal(tenant, limits, model, priority)
  local refusal = not_allowed(limits, model, priority)
  if refusal then
    return refusal
  end
  local held, paid = unpack(redis.call('HMGET', key('meter', tenant), 'held', 'paid'))
  held, paid = tonumber(held) or 0, tonumber(paid) or 0
  local period = full_period(tenant, held)
  if period then
    local spent = full_period(tenant, 0)
    period = spent or period
    return { spent and 'spent' or 'limit', period.limit, limits[period.limit],
      spent and period.ends * DAY - now or 0 }
  elseif limits.tokens_per_minute and paid >= now + MINUTE then
    local wait = paid - now - MINUTE + 1 -- less, once the unfinished jobs give back what they hold
    return { 'limit', 'tokens_per_minute', limits.tokens_per_minute,
      math.max(wait - held / limits.tokens_per_minute * MINUTE, math.min(wait, 5 * SECOND)) }
  elseif limits.max_queued then
    limits.queued = limits.queued or count_all_waiting(tenant)
    return limits.queued >= limits.max_queued and { 'limit', 'max_queued', limits.max_queued, 0 } or nil
  end
end

-- For a job that has been let in, with its estimated tokens.
local function hold(id, tenant, limits, prompt, output)
  limits.queued = limits.queued and limits.queued + 1
  if limits.tokens_per_minute or limits.tokens_per_day or limits.tokens_per_month then
    redis.call('HSET', key('job', id), 'holds', prompt + output, 'allowance', output)
    add_to_meter(tenant, prompt + output, prompt + output)
  end
end

-- Charges for the `tokens` that a job has used so far. It is loaded with `holds` and `charged`.
-- Returns whether that leaves a budget used up.
local function settle(job, tenant, tokens)
  local more = tokens - (job.charged or 0)
  if more ~= 0 then
    add_spent(tenant, more)
  end
  if job.holds then
    add_to_meter(tenant, -job.holds, more - job.holds)
    local period = full_period(tenant, 0)
    if period then
      redis.call('HSET', key('meter', tenant), 'spent_until', ('%d'):format(period.ends * DAY))
    end
    return period ~= nil
  end
end

-- For a job that has just ended with so many output tokens. It is loaded with those fields and
-- `tenant`, `model` and `progress`.
local function count_usage(job, generated)
  local prompt, cached, discarded = tokens_in(job.progress)
  local tenant = tenant_of(job)
  add_usage(tenant, job.model, TODAY, 1, prompt, cached, generated + discarded)
  if tenant then
    settle(job, tenant, prompt + generated + discarded)
  end
end

-- For tokens that a worker reports after someone else has ended the job.
local function count_late_tokens(id, generated)
  local job = load(id, 'tenant', 'model', 'ended', 'generated')
  local more, tenant = generated - (job.generated or 0), tenant_of(job)
  if more > 0 and now - job.ended < DAY then -- by then an archiver may have closed its day
    redis.call('HSET', key('job', id), 'generated', generated)
    add_usage(tenant, job.model, math.floor(job.ended / DAY), 0, 0, 0, more)
    if tenant then
      settle({ holds = limits_of(tenant) and 0 }, tenant, more)
    end
    copy_again(id)
  end
end
