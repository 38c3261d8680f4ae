#!lua flags=allow-oom
-- Cancels jobs that have not ended, and removes all that Redis and the archive hold of them.
-- Arguments: job ids.
-- Returns: '' for each that it came to.
--include delete
return for_each_argument(2, delete)
