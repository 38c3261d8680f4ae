-- A script copies each value that it touches, so one of many megabytes is kept in pieces. Its field
-- holds the stub `pieces <name> <count> <bytes>`, and the same hash has `<name>:<field>:<number>`.
-- They gather in the hash `staged:<name>`, which becomes a record. That record's `pieces` is a stub
-- for all its fields together.
local function parse_stub(stub)
  local name, count, bytes = stub:match('^pieces (%x+) (%d+) (%d+)$')
  return name and { name = name, key = key('staged', name), count = tonumber(count), bytes = tonumber(bytes) }
end

local function has_all_pieces(stub)
  return redis.call('HLEN', stub.key) == stub.count
end

-- For a job that was loaded with its `pieces`, as in those below. Nothing if the field is whole.
local function stub_in(job, field)
  if job.pieces and redis.call('HSTRLEN', key('job', job.id), field) < 64 then
    return parse_stub(load(job.id, field)[field] or '')
  end
end

local function field_bytes(job, field)
  local stub = stub_in(job, field)
  return stub and stub.bytes or redis.call('HSTRLEN', key('job', job.id), field)
end

local function drop_field(job, field)
  local record, stub = key('job', job.id), stub_in(job, field)
  for number = 0, (stub and stub.count or 0) - 1 do
    redis.call('HDEL', record, stub.name .. ':' .. field .. ':' .. number)
  end
  redis.call('HDEL', record, field)
end
