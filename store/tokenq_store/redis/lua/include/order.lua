--include queue

-- Which waiting job starts next: the oldest, unless another shares more of its prompt with the job
-- that this worker took last. Prompts that share a prefix are neighbours in `queue.prefixes`.
local MOST_OVERTAKES = 128 -- of the oldest job
local OVERTAKE_WINDOW = 600 * SECOND -- no job overtakes one that is older by more than this
local NEIGHBOURS = 4

-- The number of leading chunk hashes that two prefixes have in common.
local function shared_chunks(a, b)
  local low, high = 0, math.min(#a, #b) / HASH_CHARS
  while low < high do
    local middle = math.ceil((low + high) / 2)
    if a:sub(1, middle * HASH_CHARS) == b:sub(1, middle * HASH_CHARS) then
      low = middle
    else
      high = middle - 1
    end
  end
  return low
end

local function closest_sibling(queue, anchor, to_beat, latest)
  local best
  for _, side in ipairs({
    redis.call('ZRANGEBYLEX', queue.prefixes, '[' .. anchor, '+', 'LIMIT', 0, NEIGHBOURS),
    redis.call('ZREVRANGEBYLEX', queue.prefixes, '(' .. anchor, '-', 'LIMIT', 0, NEIGHBOURS),
  }) do
    for _, entry in ipairs(side) do
      local prefix, created, id = entry:match('^(%x+)%.(%d+)%.(.+)$')
      local shared = shared_chunks(anchor, prefix)
      if shared <= to_beat then
        break -- those further away share no more
      elseif not redis.call('ZSCORE', queue.waiting, id) then
        redis.call('ZREM', queue.prefixes, entry) -- its record was removed behind our back
      elseif tonumber(created) <= latest then
        best, to_beat = id, shared
      end
    end
  end
  return best
end

local function next_in(queue, anchor)
  local head = redis.call('ZRANGE', queue.waiting, 0, 0, 'WITHSCORES')
  local oldest, created = head[1], tonumber(head[2])
  if not oldest or created < 0 then
    return oldest
  end
  local overtakes = tonumber(redis.call('HGET', key('overtakes'), queue.name)) or 0
  if anchor ~= '' and overtakes < MOST_OVERTAKES then
    local to_beat = shared_chunks(anchor, load(oldest, 'prefix').prefix or '')
    local sibling = closest_sibling(queue, anchor, to_beat, created + OVERTAKE_WINDOW)
    if sibling then
      redis.call('HSET', key('overtakes'), queue.name, overtakes + 1)
      return sibling
    end
  end
  if overtakes > 0 then
    redis.call('HDEL', key('overtakes'), queue.name)
  end
  return oldest
end
