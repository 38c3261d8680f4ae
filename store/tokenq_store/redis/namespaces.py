"""Finds a job by the id that a gateway gave its caller, which lacks its tenant's namespace."""

from contextlib import suppress

from tokenq_schemas.errors import ArchiveUnavailable
from tokenq_schemas.ids import is_generated, namespace_of
from tokenq_store.redis import jobs, tenants
from tokenq_store.redis.scripts import Operation

_STATE = ("state",)


def whole_id(job_id: str) -> Operation[str]:
    """`job_id` itself, unless only a tenant has such a job.

    An id that a caller chose is never looked for, as several tenants may have chosen it.
    """
    if "." in job_id or not is_generated(job_id):
        return job_id
    if (yield from jobs.fetch_some_live([job_id], _STATE)) != [None]:
        return job_id
    with suppress(ArchiveUnavailable):  # then whatever is done with `job_id` says so
        ids = [namespace_of(tenant.name) + job_id for tenant in (yield from tenants.registered())]
        for fetch in (jobs.fetch_some_live, jobs.fetch_some):
            done = 0
            while done < len(ids):
                records = yield from fetch(ids[done:], _STATE)
                if found := next(filter(None, records), None):
                    return found.id
                done += len(records)
    return job_id
