#!lua flags=allow-oom
-- Puts the record of an ended job back for a while, unless its id is in use. Safe to repeat.
-- Arguments: job id, milliseconds, the name and number of its output's staged parts, the last part,
--   then fields and values.
-- Returns: `restored`, `in_use`, or `lost` if Redis has lost a part.
--include output
local id, ms, name, count, last = unpack(ARGV, 2, 6)
local record = key('job', id)

if redis.call('EXISTS', record) == 1 then
  if load(id, 'parts_name').parts_name ~= name then -- else this call is a repeat
    redis.call('UNLINK', key('output', name))
  end
  return 'in_use'
elseif not is_staged(name, count) then
  return 'lost'
end
redis.call('HSET', record, 'restored', '1', unpack(ARGV, 7))
redis.call('PEXPIRE', record, ms)
put_output(id, name, count, last, ms)
return 'restored'
