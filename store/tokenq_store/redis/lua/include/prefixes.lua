-- Compares the descriptions of prompts that prefixes.py makes.
local NEIGHBOURS = 4

-- About how many tokens two prompts have in common at their start.
local function shared_tokens(a, b)
  local low, high = 0, math.min(#a, #b) / HASH_CHARS
  while low < high do
    local middle = math.ceil((low + high) / 2)
    if a:sub(1, middle * HASH_CHARS) == b:sub(1, middle * HASH_CHARS) then
      low = middle
    else
      high = middle - 1
    end
  end
  return CHUNK_TOKENS * math.min(low, GROWTH) * (1 + 1 / GROWTH) ^ math.max(low - GROWTH, 0)
end

-- The entries of an index on each side of a prefix, closest first. Those further away share no more.
local function neighbours(index, prefix)
  return ipairs({
    redis.call('ZRANGEBYLEX', index, '[' .. prefix, '+', 'LIMIT', 0, NEIGHBOURS),
    redis.call('ZREVRANGEBYLEX', index, '(' .. prefix, '-', 'LIMIT', 0, NEIGHBOURS),
  })
end
