#!lua flags=allow-oom
-- Fields of job records.
-- Arguments: field names joined by spaces, then job ids.
-- Returns: for each job {} if there is none, else {its model's live workers, values}.
--also without writes
--include finish
local names = {}
for name in ARGV[2]:gmatch('%S+') do
  names[#names + 1] = name
end

local jobs = {}
for i = 3, #ARGV do
  local id = ARGV[i]
  expire_if_due(id)
  local base = load(id, 'base').base
  jobs[#jobs + 1] = base
    and { count_workers(base), redis.call('HMGET', key('job', id), unpack(names)) } or {}
end
return jobs
