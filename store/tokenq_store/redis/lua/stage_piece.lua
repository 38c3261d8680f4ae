#!lua flags=allow-oom
-- Sets aside one piece of a large field; see pieces.lua. Safe to repeat.
-- Arguments: the name of the pieces, this one's field and text, and 1 to give up in a full Redis.
-- Returns: `staged`, or `full` once it has removed them all.
--include memory
local staged = key('staged', ARGV[2])
local ABANDONED = 15 -- seconds

local limit, used = memory()
if ARGV[5] == '1' and limit and used > limit * KEEP_LOGS_UP_TO then
  redis.call('UNLINK', staged)
  return 'full'
end
redis.call('HSET', staged, ARGV[3], ARGV[4])
redis.call('EXPIRE', staged, ABANDONED)
return 'staged'
