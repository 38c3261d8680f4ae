#!lua flags=allow-oom
-- Answers questions with a word or with a list of jobs, usage or turns. Safe to repeat.
-- Arguments: the time at which they were taken; `absent`, `large`, a page of turns or its stub, or
--   the list's cursor as JSON; the questions as a JSON list; then for each row: its job's id or '',
--   its tenant or '', its time of submit or 1, and the row as JSON.
--include archiver
local read_at, cursor, questions = tonumber(ARGV[2]), ARGV[3], cjson.decode(ARGV[4])
local word = (cursor == 'absent' or cursor == 'large') and cursor
local KEPT_MILLISECONDS = 2000

local function page_for(question)
  local rows, kind = {}, question:match('^%a+')
  if kind == 'turns' then -- they may be large, and each join would copy them
    return cursor
  end
  for i = 5, #ARGV, 4 do
    local id, tenant, created, row = unpack(ARGV, i, i + 3)
    if not ((id ~= '' and is_deleted(id, read_at)) or (tenant ~= '' and is_erased(tenant, created, read_at))
      or (kind == 'failed' and load(id, 'retried').retried)) then
      rows[#rows + 1] = row
    end
  end
  local name = kind == 'usage' and 'rows' or 'jobs'
  return '{"cursor":' .. cursor .. ',"' .. name .. '":[' .. table.concat(rows, ',') .. ']}'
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
