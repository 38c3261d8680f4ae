-- A job's log: a stream with each event under its seq.
local WIDE = 4096 -- bytes; the record's `widest` is the size of the largest event above that
local ENTRY_COST = 256 -- of reading an entry, beyond its bytes

-- Appends an event, and sends it to live readers. `generated` is the job's tokens so far, so that
-- the last entry gives the count without a pass over the log.
local function publish(id, seq, event, generated)
  redis.call('XADD', key('log', id), seq .. '-0', 'event', event, 'generated', generated)
  redis.call('PUBLISH', key(EVENTS, id), event)
  if #event > WIDE and #event > (tonumber(load(id, 'widest').widest) or 0) then
    redis.call('HSET', key('job', id), 'widest', #event)
  end
end

local function publish_next(id, fields)
  local seq = redis.call('XLEN', key('log', id)) + 1
  local event = '{"job_id":"' .. id .. '","seq":' .. seq .. ',' .. fields .. '}'
  publish(id, seq, event, '0')
  return seq, event
end

local function logged_tokens(id)
  local last = redis.call('XREVRANGE', key('log', id), '+', '-', 'COUNT', 1)[1]
  spend(last and #last[2][2] or 0)
  return last and last[2][4] or 0
end

-- Up to `most` events from seq `first` on, as far as the budget goes but at least two, as a reader
-- starts with one that it has; and whether there may be more. `job` was loaded with its `widest`.
local function read_log(job, first, most)
  local events, step = {}, math.ceil(CALL_BYTES / 2 / (job.widest or WIDE))
  repeat
    local count = math.min(step, most - #events)
    local entries = redis.call('XRANGE', key('log', job.id), first, '+', 'COUNT', count)
    for _, entry in ipairs(entries) do
      events[#events + 1] = entry[2][2]
      spend(#entry[2][2] + ENTRY_COST)
    end
    if #entries < count then
      return events, false
    end
    first = '(' .. entries[count][1]
  until #events >= most or (#events > 1 and not has_budget())
  return events, true
end
