-- Which jobs a list wants: ARGV[2] is a JSON object with `earliest`, `before` (a time of submit and
-- an id) and, if it filters by them, `status`, `model` and `tenant`.
--include archive
local wanted = cjson.decode(ARGV[2])
local AT_ONCE = 1000

-- Lua's `<` goes by the server's locale.
local function precedes(a, b)
  for i = 1, math.max(#a, #b) do
    if a:byte(i) ~= b:byte(i) then
      return (a:byte(i) or 0) < (b:byte(i) or 0)
    end
  end
  return false
end

-- Adds {time of submit, id} to `places` if the job is wanted.
local function consider(places, id)
  local job = load(id, 'state', 'model', 'created', 'tenant')
  if wanted.tenant and tenant_of(job) ~= wanted.tenant then
    return
  end
  local created, before = tonumber(job.created), wanted.before
  if created and created >= wanted.earliest
    and (created < before[1] or (created == before[1] and precedes(id, before[2])))
    and job.state == (wanted.status or job.state) and job.model == (wanted.model or job.model) then
    places[#places + 1] = { created, id }
  end
end
