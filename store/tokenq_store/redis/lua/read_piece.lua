#!lua flags=no-writes
-- One piece of a large field; see pieces.lua.
-- Arguments: `job` and its id, or `staged` and the name of the pieces; then the piece's field.
-- Returns: its text, or '' if it is gone.
return redis.call('HGET', key(ARGV[2], ARGV[3]), ARGV[4]) or ''
