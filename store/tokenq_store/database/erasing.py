"""Erases a tenant's rows, a bounded number at a time."""

from collections.abc import Callable

from sqlalchemy import Connection

from tokenq_store.database import batches, jobs, usage
from tokenq_store.redis.archived import Names
from tokenq_store.redis.archiving import AT_ONCE

ERASERS: list[Callable[[Connection, str, int], bool]] = [batches.erase, usage.erase]
"""Each removes some of a tenant's rows from up to a time, and returns whether there may be more."""


def erase_some(connection: Connection, tenant: str, until: int) -> tuple[list[Names], bool]:
    """Returns the jobs that it removed, and whether nothing is left."""
    if ids := jobs.of_tenant(connection, tenant, until, AT_ONCE):
        return jobs.remove(connection, ids), False
    return [], not any(erase(connection, tenant, until) for erase in ERASERS)
