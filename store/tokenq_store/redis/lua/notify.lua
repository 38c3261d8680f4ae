#!lua flags=allow-oom
-- Has a worker send a batch's webhook. Safe to repeat.
--
-- The database knows that it is due. A mark beside the queue tells an entry that a worker has
-- settled from one that went with a wipe.
-- Arguments: queue, entry.
-- Returns: `waiting` or `settled`.
--include follow_up
local queue, entry = delivery_queue(ARGV[2]), ARGV[3]
local mark = key('notified', entry)

if redis.call('SET', mark, 1, 'NX', 'PX', ABANDONED / 1000) then
  prune(queue, now - ABANDONED)
  redis.call('ZADD', queue, 'NX', now, entry)
  redis.call('PEXPIRE', queue, ABANDONED / 1000)
elseif not redis.call('ZSCORE', queue, entry) then
  redis.call('PEXPIRE', mark, 60000) -- another archiver may be about to ask
  return 'settled'
end
return 'waiting'
