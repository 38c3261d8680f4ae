#!lua flags=no-writes
-- Returns: {the model that a job would get, refusal as from submit.lua}.
--include resolve
local name, kind = ARGV[2], ARGV[3]
local model = resolve(name)
return { model and model.name or '', model_refusal(model, name, kind) or {} }
