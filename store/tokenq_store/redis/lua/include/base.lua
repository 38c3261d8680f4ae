-- The start of every script. ARGV[1] is the caller's settings as JSON; see connection.py.
local config = cjson.decode(ARGV[1])

local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2] -- all times in Redis are microseconds on this clock
local SECOND = 1000000

local function key(kind, name)
  return config.prefix .. ':' .. kind .. (name and ':' .. name or '')
end

local function is_active(state)
  return state == 'queued' or state == 'running'
end

-- The named fields of a job's record, as a table with its id. Missing ones are false.
local function load(id, ...)
  local names, job = { ... }, { id = id }
  for i, value in ipairs(redis.call('HMGET', key('job', id), ...)) do
    job[names[i]] = value
  end
  return job
end

-- -1 while Redis's disk is full, as workers cannot say then that they are alive.
local function count_workers(model)
  return config.disk_full and -1 or redis.call('ZCOUNT', key('workers', model), now, '+inf')
end
