#!lua flags=no-writes
-- Returns: the id of the fleet's archive, or ''.
--include archive
return archive().id or ''
