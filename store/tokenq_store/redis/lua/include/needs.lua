-- What a worker must have for a job: lines such as `model <adapter>`, `formatter <name>`,
-- `webhook <name>` and `format <version>`.
--
-- `offers:<worker>` has a worker's own. `offered:<model>` has those of all its workers, by when the
-- last such worker's lease ends, and LOADING for a worker whose adapters are not known yet.
--include queue loads
local NEED_FIELDS = { 'model', 'formatter', 'webhook', 'format' }
local NEED = '(%a+ [^\n]*)\n'
local offers = {}

local function offers_of(worker)
  offers[worker] = offers[worker] or '\n' .. (redis.call('GET', key('offers', worker)) or '') .. '\n'
  return offers[worker]
end

-- A formatter or webhook that no worker has had is taken for a typo, and its job goes on to fail.
local function lacks(model, worker, need)
  return not offers_of(worker):find('\n' .. need .. '\n', 1, true)
    and (need:find('^model ') or need:find('^format ') or redis.call('ZSCORE', key('offered', model), need))
end

local function can_serve(model, worker, pool)
  for need in pool:gmatch(NEED) do
    if lacks(model, worker, need) then
      return false
    end
  end
  return true
end

-- The pool in which a job has to wait as this worker cannot run it, or nil. It is loaded with its
-- `pool` and NEED_FIELDS.
local function pool_for_needs(model, worker, job)
  local needs, is_lacking = is_suspects(job.pool) and SUSPECTS or '', false
  for _, field in ipairs(NEED_FIELDS) do
    local value = job[field]
    if value and not (field == 'model' and value == model or field == 'format' and tonumber(value) <= tonumber(FORMAT)) then
      local need = field .. ' ' .. value
      local lacked = lacks(model, worker, need)
      is_lacking = is_lacking or lacked
      needs = needs .. ((lacked or job.pool:find(need .. '\n', 1, true)) and need .. '\n' or '')
    end
  end
  return is_lacking and needs or nil
end

local function wake_for_needs(queue, pool)
  for _, worker in ipairs(lightest(queue.model, TAKES[queue.priority], -1)) do
    if can_serve(queue.model, worker.name, pool) and wake(queue.model, worker.name, 1) then
      return
    end
  end
end

-- As `count_workers`, for a job that is loaded with its `base` and `pool`.
local function count_workers_for(job, of_model)
  local function is_offered(need)
    return (tonumber(redis.call('ZSCORE', key('offered', job.base), need)) or 0) >= now
  end
  if (of_model == 0 or of_model > 0 and job.pool) and is_paused(job.base) then
    return QUEUE_PAUSED
  end
  for need in (of_model > 0 and job.pool or ''):gmatch(NEED) do
    if not (is_offered(need) or is_offered(LOADING)) then
      return NOBODY_HAS_IT
    end
  end
  return of_model
end
