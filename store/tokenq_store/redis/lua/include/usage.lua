-- Counts what jobs have used.
--
-- `usage:<day>`  the entries that the database has yet to get, by "<tenant> <mark> <model>"
-- `usage:days`   the days that have some, which are counted from 1970 in UTC
-- `spent:day:<day>`, `spent:month:<its first day>`
--                for budgets: tokens by "<tenant> stored" if the database has them, else by tenant
--
-- An entry is "stamp since tokens jobs prompt cached completion". The database knows it by its field
-- and `stamp`, so that it counts once however often it comes, also if Redis loses a job's end and the
-- job ends again. So with an archive each job is `itemized` in an entry of its own; without, a day's
-- are summed in one. It has been in Redis `since` that time, and stands for so many `tokens` in `spent`.
--include archive
local DAY = 86400 * SECOND
local TODAY = math.floor(now / DAY)
local USAGE_DAYS = 400 -- for which Redis keeps it, unless an archiver takes it

local function usage_key(day)
  return key('usage', day)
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

-- The day and the month that it is, each with its limit's name, its hash, its first day and the
-- day after it.
local function periods()
  if not this_periods then
    local first = first_of_month(TODAY)
    this_periods = {
      { limit = 'tokens_per_day', spent = key('spent', 'day:' .. TODAY), begins = TODAY, ends = TODAY + 1 },
      { limit = 'tokens_per_month', spent = key('spent', 'month:' .. first), begins = first,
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
  local spent = redis.call('HMGET', period.spent, tenant, tenant .. ' stored')
  return (spent[1] or 0) + (spent[2] or 0)
end

-- `row` is {tenant, the database's tokens of today, of this month}.
local function set_stored(row)
  for i, period in ipairs(periods()) do
    redis.call('HSET', period.spent, row[1] .. ' stored', row[i + 1])
    keep_until_end(period)
  end
end

-- The day and field of a job's entry. It is loaded with `tenant`, `model`, `created` and `ended`.
local function entry_of(job, is_itemized)
  local day = math.floor(job.ended / DAY)
  local mark = is_itemized and name_hash(job.id .. job.created) or day
  return day, (tenant_of(job) or '') .. ' ' .. mark .. ' ' .. job.model
end

-- For a job that is also loaded with `itemized`. `so_far` is what was counted of it before.
local function add_usage(job, jobs, prompt, cached, completion, so_far)
  local day, field = entry_of(job, job.itemized)
  local entries = usage_key(day)
  local before = redis.call('HGET', entries, field)
    or ('%d %d 0 %s'):format(job.itemized and job.created or now, now, job.itemized and so_far or '0 0 0 0')
  local times, t, j, p, c, o = before:match('^(%d+ %d+) (%d+) (%d+) (%d+) (%d+) (%d+)$')
  local after = ('%s %d %d %d %d %d'):format(times, t + prompt + completion, j + jobs, p + prompt,
    c + cached, o + completion)
  if redis.call('HSET', entries, field, after) == 1 and redis.call('HLEN', entries) == 1 then
    redis.call('ZADD', usage_key('days'), day, day)
    prune(usage_key('days'), day - USAGE_DAYS - 1)
    redis.call('EXPIRE', usage_key('days'), USAGE_DAYS * 86400)
    redis.call('EXPIRE', entries, USAGE_DAYS * 86400)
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
