-- The bytes that each tenant's jobs take in Redis, so that none takes it all. See memory.lua.
--
-- `bytes:<tenant>` has them by about the second at which they expire, or under `inf` for jobs that
-- have not ended or never expire. A record's `footprint` is "that field, its bytes".
--include pieces
local function add_footprint(tenant, field, bytes)
  local name = key('bytes', tenant)
  local sum = redis.call('HINCRBY', name, field, ('%d'):format(bytes))
  if sum <= 0 then
    redis.call('HDEL', name, field)
  elseif sum == bytes then
    redis.call('EXPIRE', name, 30 * 86400)
    return true
  end
end

-- Also forgets what has expired.
local function footprint_of(tenant)
  local sum, fields = 0, redis.call('HGETALL', key('bytes', tenant))
  for i = 1, #fields, 2 do
    if fields[i] ~= 'inf' and fields[i] * SECOND < now then
      redis.call('HDEL', key('bytes', tenant), fields[i])
    else
      sum = sum + fields[i + 1]
    end
  end
  return sum
end

-- For a job that is loaded with its `tenant` and `footprint`.
local function drop_footprint(job)
  if job.footprint then
    local field, bytes = job.footprint:match('(%S+) (%d+)')
    add_footprint(job.tenant, field, -bytes)
    redis.call('HDEL', key('job', job.id), 'footprint')
  end
end

-- For one that has just ended, and stays for so many seconds or `never`.
local function keep_footprint(job, output_bytes, seconds)
  drop_footprint(job)
  local record, step = key('job', job.id), math.ceil((tonumber(seconds) or 0) / 16)
  local field = step > 0 and ('%d'):format(math.ceil((now / SECOND + seconds) / step) * step) or 'inf'
  local bytes = 1024 + output_bytes
  for _, name in ipairs({ 'request', 'metadata', 'response', 'turns' }) do
    bytes = bytes + field_bytes(job, name)
  end
  redis.call('HSET', record, 'footprint', field .. ' ' .. bytes)
  if add_footprint(job.tenant, field, bytes) then
    footprint_of(job.tenant)
  end
end
