-- Events that are too many for one write wait in the hash `ahead` until all of them are there, and
-- only then go into the log. So if their worker dies, the log has either none of them, or they can
-- be completed: a job never has to go on from the middle of a step, or from half of its choices.
--include log

local function put_ahead(id, seq_and_entry)
  local seq, entry = seq_and_entry:match('^(%d+) (.*)$')
  redis.call('HSET', key('ahead', id), seq, entry)
end

-- `progress` is the job's as of the event `last`.
local function close_ahead(id, last, progress)
  redis.call('HSET', key('ahead', id), 'last', last, 'progress', progress)
end

-- Logs what is not yet in the log, as far as the budget goes. Returns whether that was all.
local function catch_up(id)
  local ahead = key('ahead', id)
  local last, progress = unpack(redis.call('HMGET', ahead, 'last', 'progress'))
  if not last then
    return true
  end
  for seq = redis.call('XLEN', key('log', id)) + 1, tonumber(last) do
    local entry = has_budget() and redis.call('HGET', ahead, seq)
    if not entry then
      if has_budget() then -- Redis lost it
        redis.call('UNLINK', ahead)
      end
      return has_budget()
    end
    local tokens, event = entry:match('^(%d+) (.*)$')
    publish(id, seq, event, tokens)
    spend(#entry + ENTRY_COST)
  end
  redis.call('HSET', key('job', id), 'progress', progress)
  redis.call('HSETNX', key('job', id), 'first_token', now)
  redis.call('UNLINK', ahead)
  return true
end
