#!lua flags=allow-oom
-- Fields of job records.
-- Arguments: field names joined by spaces, then job ids.
-- Returns: for each that it came to, '' if there is none, else {its model's live workers, values}.
--also without writes
--include finish needs
local names, workers = words(ARGV[2]), {}

return for_each_argument(3, function(id)
  local job = load(id, 'base', 'due', 'pool')
  if job.base then
    expire_if_due(job)
    local values = redis.call('HMGET', key('job', id), unpack(names))
    for i = 1, #values do
      spend(#(values[i] or '') + 32)
    end
    workers[job.base] = workers[job.base] or count_workers(job.base)
    return { count_workers_for(job, workers[job.base]), values }
  end
end)
