-- The last hour, in steps of STATS_SECONDS that are counted from 1970.
--
-- `stats:<kind>:<step>` holds a row for each `model`, for each `tenant`, or for the `storage`: its
-- figures as JSON; see stats.py. A step keeps so many names, and sums the lightest under OTHERS.
local function stats_key(kind, step)
  return key('stats', kind .. ':' .. step)
end

local function step_at(time)
  return math.floor(time / SECOND / STATS_SECONDS)
end

-- Exists for a while after a tenant was erased, as workers may still have figures of it.
local function forgotten_key(tenant)
  return key('stats', 'forgotten:' .. redis.sha1hex(tenant))
end

local function merge_row(rows, name, row)
  local sum = cjson.decode(redis.call('HGET', rows, name) or '{}')
  for figure, value in pairs(row) do
    sum[figure] = figure == 'oldest' and math.max(sum[figure] or 0, value) or (sum[figure] or 0) + value
  end
  redis.call('HSET', rows, name, cjson.encode(sum))
end

local function move_to_others(rows, name)
  local row = redis.call('HGET', rows, name)
  if row then
    merge_row(rows, OTHERS, cjson.decode(row))
    redis.call('HDEL', rows, name)
  end
end

local function add_stats(kind, step, name, row)
  local rows = stats_key(kind, step)
  merge_row(rows, name, row)
  local named = redis.call('HLEN', rows) - redis.call('HEXISTS', rows, OTHERS)
  if named > (kind == 'tenant' and STATS_TENANTS or STATS_MODELS) then
    local held, least, lightest_name = redis.call('HGETALL', rows), math.huge, nil
    for i = 1, #held, 2 do
      local weight = cjson.decode(held[i + 1]).weight or 0
      if held[i] ~= OTHERS and weight < least then
        least, lightest_name = weight, held[i]
      end
      spend(512)
    end
    move_to_others(rows, lightest_name)
  end
  redis.call('EXPIRE', rows, (STATS_STEPS + 2) * STATS_SECONDS, 'NX')
end
