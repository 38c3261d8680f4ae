-- Counts what jobs have used.
--
-- `usage:<day>`          "jobs prompt cached completion", by "<tenant> <model>"
-- `usage:<day>:changed`  the fields of that which the database has yet to get
-- `usage:days`           the days that Redis has, which are counted from 1970 in UTC
-- `usage:epoch`          a name for these counts, which only grow. After a wipe they start again
--                        under another. So the database keeps the greatest that it has seen of each
--                        epoch, and adds the epochs up: to copy one twice changes nothing.
-- `spent:day:<day>`, `spent:month:<its first day>`
--                        tokens by tenant, for budgets; those of other epochs by "<tenant> earlier"
local DAY = 86400 * SECOND
local TODAY = math.floor(now / DAY)
local USAGE_DAYS = 400 -- for which Redis keeps it, unless an archiver takes it

local function usage_key(day, suffix)
  return key('usage', day .. (suffix or ''))
end

local function usage_epoch()
  redis.call('SET', usage_key('epoch'), now, 'NX')
  redis.call('EXPIRE', usage_key('epoch'), USAGE_DAYS * 86400)
  return redis.call('GET', usage_key('epoch'))
end

-- Years are counted from March, which puts the leap day last.
local function first_of_month(day)
  local of_era = (day + 719468) % 146097
  local year = math.floor((of_era - math.floor(of_era / 1460) + math.floor(of_era / 36524)
    - math.floor(of_era / 146096)) / 365)
  local of_year = of_era - (365 * year + math.floor(year / 4) - math.floor(year / 100))
  return day - of_year + math.floor((153 * math.floor((5 * of_year + 2) / 153) + 2) / 5)
end

local this_periods

-- The day and the month that it is, each with its limit's name, its hash and the day after it.
local function periods()
  if not this_periods then
    local first = first_of_month(TODAY)
    this_periods = {
      { limit = 'tokens_per_day', spent = key('spent', 'day:' .. TODAY), ends = TODAY + 1 },
      { limit = 'tokens_per_month', spent = key('spent', 'month:' .. first),
        ends = first_of_month(first + 31) },
    }
  end
  return this_periods
end

local function keep_until_end(period)
  redis.call('EXPIRE', period.spent, (period.ends + 1 - TODAY) * 86400)
end

local function add_spent(tenant, tokens)
  for _, period in ipairs(periods()) do
    if redis.call('HINCRBY', period.spent, tenant, tokens) == tokens then
      keep_until_end(period)
    end
  end
end

local function spent_in(period, tenant)
  local spent = redis.call('HMGET', period.spent, tenant, tenant .. ' earlier')
  return (spent[1] or 0) + (spent[2] or 0)
end

local function add_usage(tenant, model, day, jobs, prompt, cached, completion)
  local counts, changed = usage_key(day), usage_key(day, ':changed')
  local field = (tenant or '') .. ' ' .. model
  local before = redis.call('HGET', counts, field)
  local j, p, c, o = (before or '0 0 0 0'):match('^(%d+) (%d+) (%d+) (%d+)$')
  redis.call('HSET', counts, field,
    ('%d %d %d %d'):format(j + jobs, p + prompt, c + cached, o + completion))
  if redis.call('HSETNX', changed, field, 1) == 1 then
    redis.call('EXPIRE', changed, USAGE_DAYS * 86400)
  end
  if not before then
    usage_epoch()
    redis.call('ZADD', usage_key('days'), day, day)
    prune(usage_key('days'), day - USAGE_DAYS - 1)
    redis.call('EXPIRE', usage_key('days'), USAGE_DAYS * 86400)
    redis.call('EXPIRE', counts, USAGE_DAYS * 86400)
  end
end

-- A job's prompt, cached and discarded tokens, as `JobRecord.result` has them from its `progress`.
local function tokens_in(progress)
  local prompt, cached = 0, 0
  local is_json, known = pcall(cjson.decode, progress or '{}')
  spend(2 * #(progress or ''))
  for _, tokens in pairs(is_json and known.prompts or {}) do
    prompt, cached = prompt + tokens[1], cached + tokens[2]
  end
  return prompt, cached, is_json and known.discarded_tokens or 0
end
