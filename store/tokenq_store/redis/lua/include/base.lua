-- The start of every script. ARGV[1] is the caller's settings as JSON; see connection.py.
local config = cjson.decode(ARGV[1])

local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2] -- all times in Redis are microseconds on this clock
local SECOND = 1000000
local CENTURY = 100 * 365 * 86400 * SECOND

local function key(kind, name)
  return config.prefix .. ':' .. kind .. (name and ':' .. name or '')
end

local function words(text)
  local list = {}
  for word in text:gmatch('%S+') do
    list[#list + 1] = word
  end
  return list
end

local function is_active(state)
  return state == 'queued' or state == 'running'
end

-- A script blocks Redis, so one that loops stops when its budget is spent, and is called again.
-- Work is counted as the bytes that Lua could move in the same time.
local budget = CALL_BYTES

local function spend(bytes)
  budget = budget - bytes
end

local function has_budget()
  return budget > 0
end

-- A list of what `handle` returns for the arguments from `first` on, as far as the budget goes.
local function for_each_argument(first, handle)
  local replies = {}
  while ARGV[first + #replies] and has_budget() do
    replies[#replies + 1] = handle(ARGV[first + #replies]) or ''
    spend(512)
  end
  return replies
end

-- Removes the members of a sorted set up to a score, or the first thousands of them.
local function prune(name, score)
  local count = math.min(redis.call('ZCOUNT', name, '-inf', score), 5000)
  if count > 0 then
    redis.call('ZREMRANGEBYRANK', name, 0, count - 1)
  end
end

-- The named fields of a job's record, as a table with its id. Missing ones are false.
local function load(id, ...)
  local names, job = { ... }, { id = id }
  local values = redis.pcall('HMGET', key('job', id), ...)
  if values.err and not values.err:find('WRONGTYPE') then -- what is no record is no job
    error(values)
  end
  for i = 1, #values do
    job[names[i]] = values[i]
  end
  return job
end

local function is_paused(model)
  return redis.call('HEXISTS', key('paused'), model) == 1
end

-- -1 while Redis's disk is full, as workers cannot say then that they are alive.
local function count_workers(model)
  return config.disk_full and -1 or redis.call('ZCOUNT', key('workers', model), now, '+inf')
end
