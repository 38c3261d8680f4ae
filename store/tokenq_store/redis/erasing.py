"""Erases all that is stored of a tenant."""

from tokenq_store.redis import archive, tenants
from tokenq_store.redis.scripts import Call, Operation

# `archive` is first so that none of its jobs is put back in Redis behind the scan, and again for
# what an archiver has copied meanwhile. Cancelling jobs adds to the usage.
_STEPS = "archive", "jobs", "logs", "usage", "archive", "counters"


def erase(name: str) -> Operation[bool]:
    """Returns whether that is done. If not, the rest is in the archive, and no archiver works."""
    yield from tenants.remove(name, missing_ok=True)
    for step in _STEPS:
        cursor = None
        while cursor != "0":
            cursor = yield Call("tenant_erase", step, name, cursor or 0)
    yield Call("stats_erase", name)
    return (yield from archive.until_erased())
