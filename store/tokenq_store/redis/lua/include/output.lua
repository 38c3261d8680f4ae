-- An ended job's output is a JSON list of events, in one of three places: the record's `output`; the
-- list `output:<parts_name>`, whose `parts` join to the text; or only the log, which then lasts as
-- long as the record. The last two are format 2. `unfolded` holds the jobs that a worker can shrink.
--include memory

-- For a job that was loaded with `ended`, `result_ttl` and `log_ttl`. Returns the milliseconds left.
local function expire_log(job)
  local result_ttl = tonumber(job.result_ttl or config.result_ttl) or math.huge
  local seconds = math.min(job.log_ttl or config.log_ttl, result_ttl)
  local ms = math.ceil(seconds * 1000 - (now - job.ended) / 1000)
  if ms > 0 then
    redis.call('PEXPIRE', key('log', job.id), ms)
  else
    redis.call('UNLINK', key('log', job.id)) -- an expiry would free it in the foreground
  end
  return ms
end

-- Whether stage.lua has all the parts that come before an output's last one.
local function is_staged(name, count)
  return redis.call('LLEN', key('output', name)) == tonumber(count)
end

-- Gives an output to a record that lasts `ms` more.
local function put_output(id, name, count, last, ms)
  if count == '0' then
    return redis.call('HSET', key('job', id), 'output', last)
  end
  local parts = redis.call('RPUSH', key('output', name), last)
  redis.call('PEXPIRE', key('output', name), ms)
  redis.call('HSET', key('job', id), 'parts', parts, 'parts_name', name, 'format', FORMAT)
  redis.call('HDEL', key('job', id), 'output')
end
