#!lua flags=allow-oom
-- Fails a job whose writes make write.lua fail. Safe to repeat.
-- Returns: `failed`, or `fenced` if the job is not this claim's.
--include finish
local id, fence, message = ARGV[2], ARGV[3], ARGV[4]
local failure = failure_of('storage_error', message)

if load(id, 'fence').fence ~= fence then
  return 'fenced'
elseif not pcall(finish, id, 'failed', nil, failure) and is_active(load(id, 'state').state) then
  redis.call('UNLINK', key('log', id)) -- it cannot take `done` either
  doubt(id, now)
  finish(id, 'failed', nil, failure)
end
return 'failed'
