#!lua flags=no-writes
-- The record of the job that a delivery is about: the delivery's copy, if it has one.
-- Arguments: the delivery's entry, job id, then field names.
-- Returns: their values, or {}.
for _, record in ipairs({ key('delivery', ARGV[2]), key('job', ARGV[3]) }) do
  if redis.call('HEXISTS', record, 'ended') == 1 then
    return redis.call('HMGET', record, unpack(ARGV, 4))
  end
end
return {}
