#!lua flags=allow-oom
-- Asks the archivers, and looks for their answers. A client repeats it until it has them all.
-- Arguments: how many of the first questions are needed now, then the questions: `job:<id>`,
--   `key:<idempotency key>`, or one for a list. A large job is put back only if it is needed now.
-- Returns: {a word on the archivers, the problem of one, for each question: `here` if Redis has the
--   job, `absent` if there is none, `large`, `asked`, or the list}. The word is `up`, `down`,
--   `troubled`, `disk_full`, or `none` if the fleet has no archive.
--also without writes
--include archive
local needed = tonumber(ARGV[2])
local is_new, answers = false, {}

local function look(question, is_needed)
  local kind, subject = question:match('^(%a+):(.*)')
  if kind == 'job' or kind == 'key' then
    local id = kind == 'job' and subject or redis.call('GET', key('idempotency', subject))
    question = kind == 'job' and question or key_name(subject)
    if id and redis.call('HEXISTS', key('job', id), 'base') == 1 then
      return 'here'
    elseif not must_ask(question) then
      return is_starting() and 'asked' or 'absent'
    elseif not is_needed and redis.call('GET', key('answer', question)) == 'large' then
      return 'large'
    elseif is_needed and not config.disk_full then
      redis.call('SET', key('needed', question), 1, 'PX', 2000)
    end
  elseif not has_archive() then
    return is_starting() and 'asked' or 'absent'
  else
    local list = redis.call('GET', key('answer', question))
    if list then
      if not config.disk_full then -- a client that misses this reply asks again
        redis.call('UNLINK', key('answer', question))
      end
      return list
    end
  end
  if not config.disk_full then
    is_new = redis.call('ZADD', QUESTIONS, 'NX', now, question) == 1 or is_new
  end
  return 'asked'
end

for i = 1, #ARGV - 2 do
  answers[i] = look(ARGV[i + 2], i <= needed)
end
if is_new then
  -- Nobody waits this long, and without an archiver nothing else removes them.
  redis.call('ZREMRANGEBYSCORE', QUESTIONS, '-inf', now - 10 * SECOND)
  redis.call('EXPIRE', QUESTIONS, 60)
  redis.call('PUBLISH', ARCHIVERS_CHANNEL, '')
end

local word, problem = has_archive() and 'down' or 'none', ''
for _, archiver in ipairs(live_archivers()) do
  if word ~= 'up' then
    word, problem = archiver[2] == '' and 'up' or 'troubled', archiver[2]
  end
end
if not archiver_listens() then
  word = word == 'up' and 'down' or word
elseif redis.call('EXISTS', REPORTS) == 0 then -- it has not reported since a wipe
  word = 'up'
end
return { config.disk_full and 'disk_full' or word, problem, answers }
