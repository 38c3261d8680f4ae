#!lua flags=allow-oom
-- Removes the jobs that have not ended, in one step, so that none that has is lost. Safe to repeat.
-- Arguments: `waiting` to spare running jobs or `all`, then ids of jobs with no idempotency key.
--include finish
for i = 3, #ARGV do
  local id = ARGV[i]
  local state = load(id, 'state').state
  if state == 'queued' or (state == 'running' and ARGV[2] == 'all') then
    redis.call('HDEL', key('job', id), 'webhook') -- the row has not ended, and may run later
    finish(id, 'cancelled')
    redis.call('UNLINK', key('job', id), key('log', id))
  end
end
return 'withdrawn'
