-- Holds tenants to their limits.
--
-- A job is let in on an estimate of its tokens, which its tenant then `holds`, and is settled when
-- it ends. Nothing takes those from it. With no max_tokens the estimate is a guess: past that
-- `allowance` of output tokens it is settled as it goes, and gets only what no other job holds. So
-- that there is some, it also keeps as many again `spare`, which no new job can have.
-- `meter:<tenant>` has the sums that are `held` and `spare`, and the time until which its tokens a
-- minute are `paid` for.
--include queue usage
local MINUTE = 60 * SECOND
local METER_LASTS = 62 * DAY -- from its last change; jobs may wait that long and still hold tokens
local known_limits = {}

local function limits_of(tenant)
  if known_limits[tenant] == nil then
    local limits = redis.call('HGET', key('tenant', tenant), 'limits')
    known_limits[tenant] = limits and cjson.decode(limits)
  end
  return known_limits[tenant]
end

local function add_to_sum(meter, field, tokens)
  if tokens ~= 0 and redis.call('HINCRBY', meter, field, ('%d'):format(tokens)) < 0 then
    redis.call('HDEL', meter, field)
  end
end

-- Negative amounts give back.
local function add_to_meter(tenant, held, spare, tokens)
  local meter, rate = key('meter', tenant), (limits_of(tenant) or {}).tokens_per_minute
  add_to_sum(meter, 'held', held)
  add_to_sum(meter, 'spare', spare)
  if rate then
    local paid = math.max(redis.call('HGET', meter, 'paid') or 0, now) + tokens / rate * MINUTE
    redis.call('HSET', meter, 'paid', math.floor(paid))
  end
  redis.call('EXPIRE', meter, METER_LASTS / SECOND)
end

-- The longest period whose budget has no room beside these tokens.
local function full_period(tenant, held)
  local limits = limits_of(tenant) or {}
  for i = 2, 1, -1 do
    local period = periods()[i]
    if limits[period.limit] and spent_in(period, tenant) + held >= limits[period.limit] then
      return period
    end
  end
end

local function has_unreserved_tokens(tenant)
  return not full_period(tenant, redis.call('HGET', key('meter', tenant), 'held') or 0)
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

-- A meter may be off, as jobs were removed by hand. It goes after a day with no change and no job.
local function drop_idle_meter(tenant)
  local ends = redis.call('PEXPIRETIME', key('meter', tenant)) * 1000
  if ends > 0 and ends - METER_LASTS < now - DAY and count_all_waiting(tenant) == 0 then
    redis.call('DEL', key('meter', tenant))
  end
end

-- Why the tenant cannot have one more job, if it cannot. For a limit that passes: {'limit', its name,
-- its amount, microseconds until then or 0 if that depends on the tenant's unfinished jobs}.
local function limit_refusal(tenant, limits, model, priority)
  local refusal = not_allowed(limits, model, priority)
  if refusal then
    return refusal
  end
  drop_idle_meter(tenant)
  local held, spare, paid = unpack(redis.call('HMGET', key('meter', tenant), 'held', 'spare', 'paid'))
  held, paid = tonumber(held) or 0, tonumber(paid) or 0
  local period = full_period(tenant, held + (spare or 0))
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
local function hold(id, tenant, limits, prompt, output, is_guess)
  limits.queued = limits.queued and limits.queued + 1
  if limits.tokens_per_minute or limits.tokens_per_day or limits.tokens_per_month then
    redis.call('HSET', key('job', id), 'holds', prompt + output,
      unpack(is_guess and { 'allowance', output, 'spare', output } or {}))
    add_to_meter(tenant, prompt + output, is_guess and tonumber(output) or 0, prompt + output)
  end
end

-- Charges for the `tokens` that a job has used so far. It is loaded with `holds` and `charged`,
-- and with `spare` to give that back.
local function settle(job, tenant, tokens)
  local more = tokens - (job.charged or 0)
  if more ~= 0 then
    add_spent(tenant, more)
  end
  if job.holds then
    add_to_meter(tenant, -job.holds, -(job.spare or 0), more - job.holds)
  end
end

-- For a job that has just ended with so many output tokens. It is loaded with those fields and
-- `progress`, and as for `add_usage`.
local function count_usage(job, generated)
  local prompt, cached, discarded = tokens_in(job.progress)
  local tenant = tenant_of(job)
  add_usage(job, 1, prompt, cached, generated + discarded)
  if tenant then
    settle(job, tenant, prompt + generated + discarded)
  end
end

-- For tokens that a worker reports after someone else has ended the job.
local function count_late_tokens(id, generated)
  local job = load(id, 'tenant', 'model', 'created', 'ended', 'generated', 'progress', 'itemized')
  local more, tenant = generated - (job.generated or 0), tenant_of(job)
  if more > 0 and now - job.ended < DAY then -- well before the database forgets its entry
    local prompt, cached, discarded = tokens_in(job.progress)
    redis.call('HSET', key('job', id), 'generated', generated)
    add_usage(job, 0, 0, 0, more, ('1 %d %d %d'):format(prompt, cached, generated - more + discarded))
    if tenant then
      settle({ holds = limits_of(tenant) and 0 }, tenant, more)
    end
    copy_again(id)
  end
end
