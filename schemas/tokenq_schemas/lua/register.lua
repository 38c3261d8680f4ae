#!lua flags=allow-oom
-- Makes a model known, with or without a worker.
-- Arguments: model, its kind or '' while that is not known, then its other names.
local model, kind = ARGV[2], ARGV[3]
redis.call(kind == '' and 'HSETNX' or 'HSET', key('models'), model, kind)
for i = 4, #ARGV do
  redis.call('HSET', key('aliases'), ARGV[i], model)
end
return 'registered'
