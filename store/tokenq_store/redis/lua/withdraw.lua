#!lua flags=allow-oom
-- Removes the jobs that have not ended, in one step, so that none that has is lost. Safe to repeat.
-- Arguments: `waiting` to spare running jobs or `all`, then ids of jobs with no idempotency key.
-- Returns: '' for each that it came to.
--include finish remove
local which = ARGV[2]

return for_each_argument(3, function(id)
  local state = load(id, 'state').state
  if state == 'queued' or (state == 'running' and which == 'all') then
    redis.call('HDEL', key('job', id), unpack(FOLLOW_UP_FIELDS)) -- the row may run later
    finish(id, 'cancelled')
    remove(id)
  end
end)
