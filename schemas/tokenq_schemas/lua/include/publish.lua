-- Appends an event to the job's log under its seq, and sends it to live readers.
local function publish(id, seq, event)
  redis.call('XADD', key('log', id), seq .. '-0', 'event', event)
  redis.call('PUBLISH', key('events', id), event)
end

local function publish_next(id, fields)
  local seq = redis.call('XLEN', key('log', id)) + 1
  local event = '{"job_id":"' .. id .. '","seq":' .. seq .. ',' .. fields .. '}'
  publish(id, seq, event)
  return seq, event
end
