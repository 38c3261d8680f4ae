#!lua flags=allow-oom
-- Removes staged pieces that are needed no longer.
-- Arguments: a stub; see pieces.lua.
--include pieces
redis.call('UNLINK', parse_stub(ARGV[2]).key)
return 'discarded'
