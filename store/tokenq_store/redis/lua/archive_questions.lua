#!lua flags=allow-oom
-- Hands an archiver some of the clients' questions. Those that it does not answer come up again.
-- Arguments: archive id, most questions.
-- Returns: {the time, the questions}.
--include archiver
local archive_id, most = unpack(ARGV, 2)

local questions = attach(archive_id)
  and redis.call('ZRANGEBYSCORE', QUESTIONS, '-inf', now, 'LIMIT', 0, most) or {}
for _, question in ipairs(questions) do
  redis.call('ZADD', QUESTIONS, now + QUESTION_LEASE, question)
end
return { now, questions }
