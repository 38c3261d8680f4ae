#!lua flags=no-writes
-- Whose jobs wait in one queue. Of many tenants it finds some, and by looking at jobs from all along
-- the queue, those that have a large part of it.
-- Arguments: model, priority.
-- Returns: {tenant, jobs, microseconds that the oldest has waited} for each, OTHERS included.
--include queue
local queue = queue_of(ARGV[2], ARGV[3])
local LOOKS = 64
local left, oldest = redis.call('ZCARD', queue.waiting), {}

local function note(tenant, score)
  oldest[tenant] = math.max(oldest[tenant] or 0, now - (score or now) % HANDED_BACK)
end

for rank = 0, left - 1, math.max(math.floor(left / LOOKS), 1) do
  local job = redis.call('ZRANGE', queue.waiting, rank, rank, 'WITHSCORES')
  note(load(job[1], 'tenant').tenant or '', job[2])
end
local depths = redis.call('HSCAN', queue.depths, 0, 'COUNT', LOOKS)[2]
for i = 1, #depths, 2 do
  note(depths[i])
end
oldest[ALL] = nil

local found = {}
for tenant in pairs(oldest) do
  note(tenant, redis.call('ZRANGE', line_of(queue, COMMON, tenant), 0, 0, 'WITHSCORES')[2])
  local jobs = math.min(count_waiting(queue, tenant), left)
  found[#found + 1], left = { tenant, jobs, oldest[tenant] }, left - jobs
end
found[#found + 1] = { OTHERS, left, 0 }
return found
