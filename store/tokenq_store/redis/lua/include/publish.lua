-- Appends an event to the job's log under its seq, and sends it to live readers. `generated` is
-- the job's tokens so far, so that the last entry gives the count without a pass over the log.
local function publish(id, seq, event, generated)
  redis.call('XADD', key('log', id), seq .. '-0', 'event', event, 'generated', generated)
  redis.call('PUBLISH', key(EVENTS, id), event)
end

local function publish_next(id, fields)
  local seq = redis.call('XLEN', key('log', id)) + 1
  local event = '{"job_id":"' .. id .. '","seq":' .. seq .. ',' .. fields .. '}'
  publish(id, seq, event, 0)
  return seq, event
end
