#!lua
-- Queues jobs in order, up to the first that is refused. Safe to repeat.
-- Arguments: for each job: its head, its request, and rarer options as JSON or ''. The head has,
--   joined by spaces: id, `own` if that is the caller's or `new`, priority, kind, estimated tokens
--   of its prompt and of its output, with `?` if it has no max_tokens, estimated bytes of its result,
--   the request's SHA-1, prefix hashes or '', tenant or '', and model or ''. The options of a job with
--   large fields have stubs of them; see pieces.lua. It is refused with `send_pieces` if it would
--   be accepted but for those.
-- Returns: {accepted job ids, refusal}, where refusal is empty or {word, details...}.
-- Events: Celery's task-sent, for the front of the queue.
--include routing announce doubt resolve memory archive limits registry
local FIELDS = 3
local HEAD = '^(%S+) (%a+) (%a+) (%a+) (%d+) (%d+)(%??) (%d+) (%x+) (%x*) (%S*) (.*)'
local ANNOUNCED_DEPTH = 1000 -- a deeper backlog would only flush Flower's history
local RECORD = key('job', '')

local RECORD_BYTES = 1536 -- beyond its request, options and prefix

local MOST_TO_ROUTE = 32 -- more are a backlog, which the workers sort

local models, queues, account = {}, {}, open_account()

local function queue_for(model, priority)
  local name = priority .. ':' .. model.base
  if not queues[name] then
    queues[name] = queue_of(model.base, priority)
    queues[name].depth = redis.call('ZCARD', queues[name].waiting)
    queues[name].workers = redis.call('ZCARD', key('loads', model.base))
    queues[name].arrivals, queues[name].tenants, queues[name].common = {}, {}, 0
  end
  return queues[name]
end

-- A tenant's part of this call.
local function arrivals_of(queue, tenant)
  queue.tenants[tenant] = queue.tenants[tenant]
    or { depth = count_waiting(queue, tenant), line = {}, prefix_entries = {} }
  return queue.tenants[tenant]
end

-- The job that already has this id or idempotency key, and whether its request is the same. The
-- model counts also where it came from the client's settings, and so is not in the request.
local function find_earlier(id, options, request, fingerprint, model_name)
  id = options.key and redis.call('GET', key('idempotency', options.key)) or id
  if redis.call('EXISTS', RECORD .. id) == 1 then
    local job = load(id, 'fingerprint', 'model')
    local same_model = job.model == model_name or model_name == '' -- the default is no more
    local same = job.fingerprint == fingerprint
      or (not job.fingerprint and load(id, 'request').request == request) -- from an older client
    return id, same_model and same
  end
end

-- Whether the job that a submit may be repeating would have to come from the archive.
local function may_be_archived(id, is_own_id, idempotency_key)
  if not (is_own_id or idempotency_key) or not has_archive() then
    return false
  elseif idempotency_key and redis.call('EXISTS', key('idempotency', idempotency_key)) == 1 then
    return false
  end
  return (idempotency_key and must_ask(key_name(idempotency_key)))
    or (is_own_id and redis.call('EXISTS', RECORD .. id) == 0 and must_ask('job:' .. id))
end

local function store_options(id, options, created)
  local record = key('job', id)
  for name, value in pairs(options) do
    if name ~= 'timeout' and name ~= 'queue_timeout' then
      redis.call('HSET', record, name, value)
    end
  end
  if options.response and not has_archive() then -- Redis would hold its prompt for days
    drop_field({ id = id, pieces = options.pieces }, 'response')
    drop_field({ id = id, pieces = options.pieces }, 'turns')
  end
  if options.key then
    redis.call('SET', key('idempotency', options.key), id)
  end
  if options.timeout then
    redis.call('HSET', record, 'deadline', math.floor(created + options.timeout * SECOND))
  end
  local wait = math.min(options.timeout or math.huge, options.queue_timeout or math.huge)
  if wait < math.huge then
    local due = math.floor(created + wait * SECOND)
    redis.call('HSET', record, 'due', due)
    redis.call('ZADD', key('deadlines'), due, id)
  end
end

-- Collects the arguments of one ZADD for the whole call.
local function add_member(members, score, member)
  local count = #members
  members[count + 1], members[count + 2] = score, member
end

-- Returns the job's pool. `flush` writes the rest.
local function enqueue(queue, job, position)
  local arrivals = arrivals_of(queue, job.tenant)
  local pool = queue.workers > 1 and position < MOST_TO_ROUTE and route(queue, job) or COMMON
  add_member(queue.arrivals, job.created, job.id)
  if pool == COMMON then
    add_member(arrivals.line, job.created, job.id)
    queue.common = queue.common + 1
  else
    add_to_line(queue, pool, job.tenant, { job.created, job.id })
  end
  if job.prefix ~= '' and queue.priority ~= 'interactive' then
    add_member(arrivals.prefix_entries, '0', prefix_entry(job))
    queue.may_have_turns = true
  end
  queue.depth, arrivals.depth = queue.depth + 1, arrivals.depth + 1
  return pool
end

local function flush(queue)
  for tenant, arrivals in pairs(queue.tenants) do
    if #arrivals.prefix_entries > 0 then
      redis.call('ZADD', prefixes_of(queue, tenant), unpack(arrivals.prefix_entries))
    end
    if #arrivals.line > 0 then
      add_to_line(queue, COMMON, tenant, arrivals.line)
    end
  end
  redis.call('ZADD', queue.waiting, unpack(queue.arrivals))
  if queue.common > 0 then -- a worker that is alone is not routed to, and may be holding a place
    wake_for(queue, queue.common, queue.workers == 1 and queue.may_have_turns and HOLDING)
  end
end

-- A tenant that a wiped Redis has yet to get back may have limits. And a gateway's job, which has
-- its tenant's namespace, may have been on its way when that was removed.
local function registry_refusal(id, tenant)
  local version, removed = unpack(redis.call('HMGET', key('tenant', tenant), 'version', 'removed'))
  local in_namespace = id:find('^ten%x+%.') and id:find('.', 1, true) == 20
  if not version and may_lack_tenants() then
    return { 'not_restored' }
  elseif (not version and in_namespace) or (removed and tenant_of({ id = id })) then
    return { 'not_allowed', 'tenant' }
  end
end

local NO_OPTIONS = {}

local function submit(position, head, request, options)
  local id, origin, priority, kind, size, output, guess, result_bytes, fingerprint, prefix,
    tenant, model_name = head:match(HEAD)
  local stored = RECORD_BYTES + #request + #options + 2 * #prefix
  options = options == '' and NO_OPTIONS or cjson.decode(options)
  models[model_name] = models[model_name] or resolve(model_name)
  local model = models[model_name]
  if may_be_archived(id, origin == 'own', options.key) then
    return nil, { 'archived' }
  end
  local earlier, same =
    find_earlier(id, options, request, fingerprint, model and model.name or model_name)
  if earlier then
    return same and earlier, { 'conflict', earlier }
  end

  local limits = tenant ~= '' and limits_of(tenant)
  local refusal = model_refusal(model, model_name, kind)
    or (limits and limit_refusal(tenant, limits, model.name, priority))
    or (tenant ~= '' and registry_refusal(id, tenant))
  if refusal then
    if not model and limits and limits.models then -- the others' names are not its to see
      refusal[3], refusal[4] = limits.models, {}
    end
    return nil, refusal
  end
  local queue = queue_for(model, priority)
  local depth = arrivals_of(queue, tenant).depth
  if depth >= config.max_queued then
    local oldest = redis.call('ZRANGE', queue.waiting, 0, 0, 'WITHSCORES')[2] or now
    return nil, { 'queue_full', model.base, priority, depth, now - oldest % HANDED_BACK }
  end
  local stub = options.pieces and parse_stub(options.pieces)
  local lacks_pieces = stub and not has_all_pieces(stub)
  if stub and account then
    stored = stored + stub.bytes
    account.used = account.used - (lacks_pieces and 0 or stub.bytes)
  end
  refusal = account and reserve(account, stored, result_bytes, tenant, lacks_pieces)
  if refusal or lacks_pieces then
    return nil, refusal or { 'send_pieces' }
  elseif stub then
    redis.call('PERSIST', stub.key)
    redis.call('RENAME', stub.key, RECORD .. id)
  end

  if origin == 'own' then
    redis.call('UNLINK', key('log', id)) -- of a job that went with a lost archive
  end
  local created = string.format('%d', now + position) -- keeps the order within one call
  local pool = enqueue(queue,
    { id = id, created = created, tenant = tenant, prefix = prefix, size = tonumber(size) }, position)
  redis.call('HSET', RECORD .. id, 'request', request, 'pool', pool, 'format', PLAIN_FORMAT, 'state', 'queued',
    'model', model.name, 'base', model.base, 'priority', priority, 'created', created,
    'size', size, 'prefix', prefix, 'history', account and account.history or history(),
    'fingerprint', fingerprint, unpack(account and { 'reserved', result_bytes } or NO_OPTIONS))
  if tenant ~= '' then
    redis.call('HSET', RECORD .. id, 'tenant', tenant,
      unpack(account and { 'footprint', ('inf %d'):format(stored + result_bytes) } or NO_OPTIONS))
  end
  if limits then
    hold(id, tenant, limits, size, output, guess ~= '')
  end
  if options ~= NO_OPTIONS then
    store_options(id, options, created)
  end
  if queue.depth <= ANNOUNCED_DEPTH then
    announce('sent', id, nil, describe_task({ model = model.name, priority = priority }))
  end
  return id
end

local accepted, refusal = {}, {}
for first = 2, #ARGV, FIELDS do
  local id, why = submit(#accepted, unpack(ARGV, first, first + FIELDS - 1))
  if not id then
    refusal = why
    break
  end
  accepted[#accepted + 1] = id
end
for _, queue in pairs(queues) do
  if #queue.arrivals > 0 then
    flush(queue)
  end
end
if account then
  close_account(account)
end
return { accepted, refusal }
