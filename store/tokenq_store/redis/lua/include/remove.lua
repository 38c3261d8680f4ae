--include output follow_up

-- Removes an ended job's record, output and log. With `keep_log`, the log lasts out its `log_ttl`.
local function remove(id, keep_log)
  local record = key('job', id)
  local job = load(id, 'ended', 'result_ttl', 'log_ttl', 'parts', 'parts_name', 'widest',
    'tenant', 'footprint', 'pieces', unpack(FOLLOW_UP_FIELDS))
  drop_footprint(job)
  if job.ended then -- freeing is about ten times as fast as moving
    local bytes = field_bytes(job, 'request') + redis.call('HSTRLEN', record, 'output')
    spend((bytes + (job.parts or 0) * CALL_BYTES) / 10 + (job.widest or 0) * 4)
    if not keep_for_follow_up(job) and job.parts then
      redis.call('UNLINK', key('output', job.parts_name))
    end
  end
  redis.call('UNLINK', record)
  redis.call('ZREM', key('unfolded'), id)
  if keep_log and job.ended then
    expire_log(job)
  else
    redis.call('UNLINK', key('log', id))
    redis.call('ZREM', key('logs'), id)
  end
end
