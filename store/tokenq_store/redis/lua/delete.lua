#!lua flags=allow-oom
-- Cancels jobs that have not ended, and removes all that Redis and the archive hold of them.
-- Arguments: job ids.
-- Returns: '' for each that it came to.
--include finish remove
return for_each_argument(2, function(id)
  finish(id, 'cancelled')
  local job = load(id, 'key')
  if job.key then
    redis.call('DEL', key('idempotency', job.key))
  end
  remove(id)
  delete_later(job)
  redis.call('ZREM', key('failed'), id)
end)
