#!lua flags=allow-oom
-- Answers questions with a word or with a list of jobs. Safe to repeat.
-- Arguments: the time at which they were taken; `absent`, `large`, or the list's cursor as JSON; the
--   questions as a JSON list; then the id and JobInfo of each job.
--include archiver
local read_at, cursor, questions = tonumber(ARGV[2]), ARGV[3], cjson.decode(ARGV[4])
local word = (cursor == 'absent' or cursor == 'large') and cursor
local KEPT_MILLISECONDS = 2000

local function page_for(question)
  local jobs, is_for_retry = {}, question:find('^failed:')
  for i = 5, #ARGV, 2 do
    local id = ARGV[i]
    if not (is_deleted(id, read_at) or (is_for_retry and load(id, 'retried').retried)) then
      jobs[#jobs + 1] = ARGV[i + 1]
    end
  end
  return '{"cursor":' .. cursor .. ',"jobs":[' .. table.concat(jobs, ',') .. ']}'
end

for _, question in ipairs(is_too_late(read_at) and {} or questions) do
  -- Else the job has been archived since, or another archiver has taken the question up.
  local is_mine = tonumber(redis.call('ZSCORE', QUESTIONS, question)) == read_at + QUESTION_LEASE
  if is_mine or not word then
    redis.call('ZREM', QUESTIONS, question)
    redis.call('SET', key('answer', question), word or page_for(question), 'PX', KEPT_MILLISECONDS)
  end
end
return 'answered'
