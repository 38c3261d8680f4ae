#!lua flags=no-writes
-- A plain Celery task whose outcome is yet to be reported.
-- Arguments: its id.
-- Returns: {its message, the failure as JSON if it was refused}, with nil for either that is missing.
return redis.call('HMGET', key('task', ARGV[2]), 'message', 'failure')
