#!lua flags=allow-oom
-- Sets aside one part of a large output, for output.lua to give to a job. Safe to repeat.
local parts, count, text = key('output', ARGV[2]), tonumber(ARGV[3]), ARGV[4]
local ABANDONED = 60 -- seconds

if redis.call('LLEN', parts) == count then
  redis.call('RPUSH', parts, text)
  redis.call('EXPIRE', parts, ABANDONED)
end
return 'staged'
