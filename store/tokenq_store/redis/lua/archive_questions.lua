#!lua flags=allow-oom
-- Hands an archiver some of the clients' questions. Those that it does not answer come up again.
-- Arguments: archive id, most questions.
-- Returns: {the time, the questions, those of them that are needed now}.
--include archiver
local archive_id, most = unpack(ARGV, 2)

local questions = attach(archive_id)
  and redis.call('ZRANGEBYSCORE', QUESTIONS, '-inf', now, 'LIMIT', 0, most) or {}
local needed = {}
for _, question in ipairs(questions) do
  redis.call('ZADD', QUESTIONS, now + QUESTION_LEASE, question)
  needed[#needed + 1] = redis.call('DEL', key('needed', question)) == 1 and question or nil
end
return { now, questions, needed }
