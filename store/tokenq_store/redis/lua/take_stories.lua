#!lua flags=allow-oom
-- Takes the oldest stories of traces.lua. If the answer is lost, so are their spans, and no more.
-- Arguments: how many at most.
-- Returns: each as JSON.
return redis.call('LPOP', key('traces'), ARGV[2]) or {}
