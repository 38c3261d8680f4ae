#!lua flags=no-writes
-- Whether a name that a worker would have to offer is taken for a typo. See needs.lua.
-- Arguments: the need, such as `webhook <name>`.
-- Returns: `lacked` if workers have lately been up and none had it, and otherwise ''.
local need, word = ARGV[2], ''

for _, model in ipairs(redis.call('HKEYS', key('models'))) do
  if redis.call('ZSCORE', key('offered', model), need) then
    return ''
  elseif redis.call('EXISTS', key('offered', model)) == 1 then
    word = 'lacked'
  end
end
return word
