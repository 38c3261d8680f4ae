-- The model that a name stands for, with its base and kind. '' stands for the only one.
local function resolve(name)
  if name == '' then
    local names = redis.call('HKEYS', key('models'))
    name = #names == 1 and names[1] or ''
  end
  local is_base = redis.call('HEXISTS', key('models'), name) == 1
  local base = is_base and name or redis.call('HGET', key('aliases'), name)
  local kind = base and redis.call('HGET', key('models'), base)
  return kind and { name = name, base = base, kind = kind }
end

-- Why what `resolve` made of a name cannot take a job of this kind, if it cannot.
local function model_refusal(model, name, kind)
  if not model then
    return { 'unknown_model', name, redis.call('HKEYS', key('models')),
      redis.call('HKEYS', key('aliases')) }
  elseif model.kind ~= '' and model.kind ~= kind then
    return { 'wrong_kind', model.name, model.kind, kind }
  end
end
