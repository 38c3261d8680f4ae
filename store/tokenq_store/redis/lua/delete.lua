#!lua flags=allow-oom
-- Cancels jobs that have not ended, and removes all that Redis holds of them.
-- Arguments: job ids.
--include finish
for i = 2, #ARGV do
  local id = ARGV[i]
  finish(id, 'cancelled')
  local job = load(id, 'key')
  if job.key then
    redis.call('DEL', key('idempotency', job.key))
  end
  redis.call('UNLINK', key('job', id), key('log', id))
  redis.call('ZREM', key('failed'), id)
end
return 'deleted'
