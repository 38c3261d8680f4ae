"""How full Redis is."""

from tokenq_schemas.output import Record
from tokenq_store.redis.scripts import Operation
from tokenq_store.redis.workers import server_info


class Memory(Record):
    used: int
    """The bytes that count against the limit."""
    limit: int | None
    """Redis's `maxmemory`, if it has one."""


def usage() -> Operation[Memory]:
    """Raises if an ACL forbids INFO."""
    info = yield from server_info()
    used = int(info.get("used_memory", 0)) - int(info.get("mem_not_counted_for_evict", 0))
    return Memory(used=used, limit=int(info.get("maxmemory", 0)) or None)
