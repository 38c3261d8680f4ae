--include finish remove

-- Cancels a job if it has not ended, and removes all that Redis and the archive hold of it.
local function delete(id)
  finish(id, 'cancelled')
  local job = load(id, 'key')
  if job.key then
    redis.call('DEL', key('idempotency', job.key))
  end
  remove(id)
  delete_later(job)
  redis.call('ZREM', key('failed'), id)
end
