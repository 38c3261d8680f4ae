#!lua flags=allow-oom
-- Interrupts a worker's wait for doorbells, so that it looks again at what it has room for.
-- Arguments: the worker's nudge list.
if redis.call('EXISTS', ARGV[2]) == 0 then
  redis.call('LPUSH', ARGV[2], '1')
  redis.call('EXPIRE', ARGV[2], 10)
end
return 'nudged'
