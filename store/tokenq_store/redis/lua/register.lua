#!lua flags=allow-oom
-- Makes a model known, with or without a worker. A name means one model only.
-- Arguments: what to do if a name is taken, model, its kind or '' while that is not known, then its
--   other names. `refuse`: change nothing. `skip`: register the names that are free. `move`: take
--   over other models' aliases, and else refuse.
-- Returns: {name, the model that has it} for each name that is taken.
local if_taken, model, kind = ARGV[2], ARGV[3], ARGV[4]

local function owner_of(name)
  local is_model = redis.call('HEXISTS', key('models'), name) == 1
  return is_model and name or redis.call('HGET', key('aliases'), name) or model
end

if owner_of(model) ~= model then
  return { { model, owner_of(model) } }
end
local free, taken = {}, {}
for i = 5, #ARGV do
  local name = ARGV[i]
  local owner = owner_of(name)
  if owner ~= model and (if_taken ~= 'move' or owner == name) then
    taken[#taken + 1] = { name, owner }
  elseif name ~= model then
    free[#free + 1] = name
  end
end
if #taken == 0 or if_taken == 'skip' then
  redis.call(kind == '' and 'HSETNX' or 'HSET', key('models'), model, kind)
  for _, name in ipairs(free) do
    redis.call('HSET', key('aliases'), name, model)
  end
end
return taken
