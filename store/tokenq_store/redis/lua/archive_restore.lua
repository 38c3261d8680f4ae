#!lua flags=allow-oom
-- Puts archived jobs back for a few seconds, for the clients that asked. Safe to repeat.
-- Arguments: the time at which the questions were taken; then for each job: id, its expiry, its
--   record as JSON, its request, a stub of that or '', its response or '', the name and number of its output's
--   staged parts, and the last part.
-- Returns: the names of those that exist.
--include archiver output
local read_at = tonumber(ARGV[2])
local FIELDS = 8
local limit, used = memory()
local STAYS = limit and used > limit / 2 and SECOND / 2 or 5 * SECOND
local TO_READ_A_PART = SECOND / 4
local names = {}

local function put_back(id, expires, fields, staged, count, last, stub)
  local flat = { 'archived', expires }
  if stub then
    redis.call('RENAME', stub.key, key('job', id))
    fields.pieces = fields.request
  end
  for name, value in pairs(fields) do
    flat[#flat + 1], flat[#flat + 2] = name, value
  end
  redis.call('HSET', key('job', id), unpack(flat))
  local leaves = (now + STAYS + (count + (stub and stub.count or 0)) * TO_READ_A_PART) / 1000
  put_output(id, staged, count, last, math.ceil(leaves - now / 1000))
  return expires == '-1' and leaves or math.min(leaves, expires)
end

local function restore(id, expires, record, request, response, staged, count, last)
  local fields, present = cjson.decode(record), load(id, 'created', 'parts_name')
  local tenant = tenant_of({ id = id, tenant = fields.tenant })
  local is_wanted = not (is_too_late(read_at) or is_deleted(id, read_at)
    or is_erased(tenant, fields.created, read_at))
    and (present.created or fields.created) == fields.created
  if count ~= '0' and present.parts_name ~= staged and (present.created or not is_wanted) then
    redis.call('UNLINK', key('output', staged))
  end
  local stub = parse_stub(request)
  if stub and (present.created or not is_wanted) then
    redis.call('UNLINK', stub.key)
  end
  if not is_wanted then
    return
  end
  names[#names + 1], names[#names + 2] = 'job:' .. id, fields.key and key_name(fields.key)
  if not (present.created or is_staged(staged, count) and (not stub or has_all_pieces(stub))) then
    return -- Redis has lost a part, and the client will ask again
  end
  fields.request = request ~= '' and request or nil
  fields.response = response ~= '' and response or nil
  local leaves = present.created and redis.call('PEXPIRETIME', key('job', id))
    or put_back(id, expires, fields, staged, count, last, stub)
  if fields.key then
    redis.call('SET', key('idempotency', fields.key), id, 'NX')
  end
  expire_record_at(load(id, 'key', 'parts_name'), leaves)
end

for first = 3, #ARGV, FIELDS do
  restore(unpack(ARGV, first, first + FIELDS - 1))
end
if #names > 0 then
  redis.call('ZREM', QUESTIONS, unpack(names))
end
return names
