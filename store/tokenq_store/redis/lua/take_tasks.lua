#!lua flags=allow-oom
-- Leases the messages that plain Celery producers sent to a model's queue, to make jobs of them.
--
-- A message moves from its Celery list to the hash `task:<id>`, where it stays until its outcome
-- is reported. Until it is a job, its id is in `inbox:<model>`, by when it is due, or in
-- `overflow:<priority>:<model>` while that queue is full.
-- Arguments: model, then its Celery lists, the most urgent first.
-- Returns: {{id, message, 1 if revoked} for each, ids of messages dropped as duplicates, number
--   dropped for having no id, the time in microseconds}.
--include queue
local model = ARGV[2]
local inbox = key('inbox', model)
local room, bytes_left = 64, 2 * 1024 * 1024
local tasks, duplicates, nameless = {}, {}, 0

local function lease(id)
  local task = redis.call('HMGET', key('task', id), 'message', 'revoked')
  if not task[1] then
    return redis.call('ZREM', inbox, id) -- it was removed behind our back
  end
  redis.call('ZADD', inbox, now + config.lease * SECOND, id)
  tasks[#tasks + 1] = { id, task[1], task[2] and 1 or 0 }
  bytes_left = bytes_left - #task[1]
end

-- Calls `handle` with each item that `next_item` gives, while this call has time left.
local function each(next_item, handle)
  while room > 0 and bytes_left > 0 do
    local item = next_item()
    if not item then
      return
    end
    room = room - 1
    handle(item)
  end
end

local function id_of(message)
  local function read(json)
    return cjson.decode(json).headers.id
  end
  local ok, id = pcall(read, message)
  if not ok then -- cjson refuses half a surrogate pair, which a prompt's repr may hold
    ok, id = pcall(read, (message:gsub('\\u[dD]', '\\u0')))
  end
  -- Bytes that are not UTF-8 would not survive the way to the worker and back.
  if ok and type(id) == 'string' and not (id:find('[\128-\255]') and message:find('[\128-\255]')) then
    return id
  end
end

local function receive(message)
  local id = id_of(message)
  if not id then
    nameless, bytes_left = nameless + 1, bytes_left - #message
  elseif redis.call('EXISTS', key('task', id)) == 1 then
    duplicates[#duplicates + 1], bytes_left = id, bytes_left - #message
  else
    redis.call('HSET', key('task', id), 'message', message, 'model', model, 'taken', now + #tasks)
    if redis.call('DEL', key('revoked', id)) == 1 then
      redis.call('HSET', key('task', id), 'revoked', 1)
    end
    lease(id)
  end
end

each(function() -- half the room, or one tenant's tasks that wait for a limit could keep out all new ones
  return room > 32 and redis.call('ZRANGEBYSCORE', inbox, '-inf', now, 'LIMIT', 0, 1)[1]
end, lease)

for _, priority in ipairs(PRIORITIES) do
  local queue = queue_of(model, priority)
  local places = config.max_queued - count_waiting(queue, '')
  each(function()
    places = places - 1
    return places >= 0 and redis.call('ZPOPMIN', key('overflow', queue.name))[1]
  end, lease)
end

for i = 3, #ARGV do
  each(function()
    return redis.call('RPOP', ARGV[i])
  end, receive)
end
return { tasks, duplicates, nameless, now }
