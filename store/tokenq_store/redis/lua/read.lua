#!lua flags=allow-oom
-- Part of a job's event log.
-- Arguments: job id, first seq, most events.
-- Returns: {} if there is no such job, else {seq of its `done` or 0, its model, that model's live
--   workers, events, 1 if there may be more}, and then its `doubt` and `doubt_after` if it has them
--   or is bound to.
--also without writes
--include finish needs
local id, first, most = ARGV[2], ARGV[3], tonumber(ARGV[4])

expire_if_due(load(id, 'due'))
local job = load(id, 'base', 'seq', 'doubt', 'doubt_after', 'history', 'widest', 'pool')
if not job.base then -- its log may outlast the record of an archived job
  local last = has_archive() and redis.call('XREVRANGE', key('log', id), '+', '-', 'COUNT', 1)[1]
  if not (last and last[2][2]:find('^{"job_id":"[^"]*","seq":%d+,"type":"done"')) then
    return {}
  end
  job.seq, job.base = redis.call('XLEN', key('log', id)), ''
elseif nobody_can_vouch(job) then
  job.doubt, job.doubt_after = history(), last_sure_seq(id)
end
local events, more = read_log(job, first, most)
return { tonumber(job.seq) or 0, job.base, count_workers_for(job, count_workers(job.base)), events, more and 1 or 0,
  job.doubt or nil, tonumber(job.doubt_after) }
