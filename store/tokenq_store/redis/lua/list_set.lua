#!lua flags=no-writes
-- Some of the wanted jobs that are running, or that have ended and wait to be archived.
-- Arguments: see listing.lua; then `running` or `ended`, and a cursor, at first 0.
-- Returns: {{time of submit, id} of each, the next cursor or 0}.
--include listing archive
local which, cursor = ARGV[3], ARGV[4]

local places = {}
local found = redis.call('ZSCAN', which == 'running' and key('leases') or TO_COPY, cursor, 'COUNT', AT_ONCE)
for i = 1, #found[2], 2 do
  consider(places, found[2][i])
end
return { places, found[1] }
