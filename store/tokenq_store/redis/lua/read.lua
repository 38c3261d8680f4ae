#!lua flags=allow-oom
-- Part of a job's event log.
-- Arguments: job id, first seq, most events.
-- Returns: {} if there is no such job, else {seq of its `done` or 0, its model, that model's live
--   workers, events}, and then its `doubt` and `doubt_after` if it has them or is bound to.
--also without writes
--include finish
local id, first, most = ARGV[2], ARGV[3], ARGV[4]

expire_if_due(id)
local job = load(id, 'base', 'seq', 'doubt', 'doubt_after')
if not job.base then
  return {}
elseif nobody_can_vouch(id) then
  job.doubt, job.doubt_after = history(), last_sure_seq(id)
end
local events = {}
for i, entry in ipairs(redis.call('XRANGE', key('log', id), first, '+', 'COUNT', most)) do
  events[i] = entry[2][2]
end
return { tonumber(job.seq) or 0, job.base, count_workers(job.base), events, job.doubt or nil,
  tonumber(job.doubt_after) }
