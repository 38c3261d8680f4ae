#!lua flags=allow-oom
-- Leases a job whose output is to be folded.
-- Returns: {id, when it ended}, or {} if there is none.
local LEASE = 60 * SECOND -- if it runs out, two workers only do the same

for _, id in ipairs(redis.call('ZRANGEBYSCORE', key('unfolded'), '-inf', now, 'LIMIT', 0, 256)) do
  local ended = load(id, 'ended').ended
  if ended then
    redis.call('ZADD', key('unfolded'), now + LEASE, id)
    return { id, ended }
  end
  redis.call('ZREM', key('unfolded'), id)
end
return {}
