#!lua flags=no-writes
-- Some of the jobs that a worker holds.
-- Arguments: worker, and a cursor that is at first 0.
-- Returns: {job ids, the next cursor or 0}.
local found, ids = redis.call('ZSCAN', key('leases'), ARGV[3], 'COUNT', 500), {}
for i = 1, #found[2], 2 do
  if load(found[2][i], 'worker').worker == ARGV[2] then
    ids[#ids + 1] = found[2][i]
  end
end
return { ids, found[1] }
