"""The queries on ended jobs. Each reads or writes a bounded number of rows, by an index."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, Select, or_, select, true, union_all

from tokenq_schemas.archive import JobFilter, Place
from tokenq_schemas.events import State
from tokenq_schemas.ids import tenant_of
from tokenq_store.database.tables import jobs
from tokenq_store.redis.archived import ArchivedJob, Names, digest_of

_BYTES_AT_ONCE = 1024 * 1024
_NAMES = jobs.c.id, jobs.c.key_digest, jobs.c.expires
_WHOLE = jobs.c.id, jobs.c.expires, jobs.c.record, jobs.c.request, jobs.c.output, jobs.c.response


def add(connection: Connection, ended: Sequence[ArchivedJob], padding: bytes) -> None:
    if ended:
        connection.execute(jobs.insert(), [_row(job, padding) for job in ended])


def _row(job: ArchivedJob, padding: bytes) -> dict[str, Any]:
    fields, names = job.fields, job.names
    return {
        "id": job.id,
        "format": int(fields["format"]),
        "status": fields["state"],
        "model": _storable(fields["model"]),
        "tenant": fields.get("tenant") or tenant_of(job.id),
        "created": int(fields["created"]),
        "ended": int(fields["ended"]),
        "expires": job.expires,
        "key_digest": names.key_digest,
        "named": bool(names.remembered),
        "to_retry": fields["state"] == State.FAILED and "retried" not in fields,
        "size": job.size,
        "padding": padding,
        "record": job.record,
        "request": job.request,
        "output": job.output,
        "response": job.response,
    }


def _storable(model: str) -> str:
    """PostgreSQL takes no NUL in text, and no long value in an index."""
    return model if len(model) <= 512 and "\0" not in model else digest_of(model)


def remove(connection: Connection, ids: Sequence[str]) -> list[Names]:
    statement = jobs.delete().where(jobs.c.id.in_(ids)).returning(*_NAMES)
    return [Names(*row) for row in connection.execute(statement)] if ids else []


def expired(connection: Connection, now: int, most: int) -> list[str]:
    query = select(jobs.c.id, jobs.c.size).where(jobs.c.expires <= now).order_by(jobs.c.expires)
    rows = connection.execute(query.limit(most)).all()
    return next(_in_groups(rows, 16 * _BYTES_AT_ONCE), [])


def of_tenant(connection: Connection, tenant: str, until: int, most: int) -> list[str]:
    query = select(jobs.c.id, jobs.c.size).where(jobs.c.tenant == tenant, jobs.c.created <= until)
    rows = connection.execute(query.limit(most)).all()
    return next(_in_groups(rows, 16 * _BYTES_AT_ONCE), [])


def names_after(connection: Connection, job_id: str, most: int) -> list[Names]:
    query = select(*_NAMES).where(jobs.c.named == true(), jobs.c.id > job_id).order_by(jobs.c.id)
    return [Names(*row) for row in connection.execute(query.limit(most))]


def sizes(
    connection: Connection, ids: Sequence[str], key_digests: Sequence[str], now: int
) -> Iterator[tuple[str, str, int]]:
    """For each job with one of these ids or keys: the name that it was found by, id and size."""
    for kind, column, values in (("job", jobs.c.id, ids), ("key", jobs.c.key_digest, key_digests)):
        if values:
            query = select(column.label("name"), jobs.c.id, jobs.c.size)
            rows = connection.execute(query.where(column.in_(values), _lasts(now)))
            yield from ((f"{kind}:{name}", job_id, size) for name, job_id, size in rows)


def read(connection: Connection, size_by_id: dict[str, int]) -> Iterator[list[ArchivedJob]]:
    """A few at a time."""
    for group in _in_groups(size_by_id.items()):
        rows = connection.execute(select(*_WHOLE).where(jobs.c.id.in_(group)))
        yield [ArchivedJob(*row) for row in rows]


def newest(connection: Connection, wanted: JobFilter, now: int) -> list[Place]:
    """A page's worth, and one more if another page follows."""
    query = _latest_by(jobs.c.created, wanted, now)
    if wanted.model:
        query = query.where(jobs.c.model == _storable(wanted.model))
    if wanted.tenant:
        query = query.where(jobs.c.tenant == wanted.tenant)
    # Each index has the status before the time, so each status is read by itself.
    statuses = [wanted.status] if wanted.status else [state for state in State if state.ended]
    each = (select(query.where(jobs.c.status == state.value).subquery()) for state in statuses)
    places = [(created, job_id) for created, job_id in connection.execute(union_all(*each))]
    return sorted(places, reverse=True)[: wanted.limit + 1]


def to_retry(connection: Connection, wanted: JobFilter, now: int) -> list[Place]:
    """The same of failed jobs, by when they failed."""
    query = _latest_by(jobs.c.ended, wanted, now).where(jobs.c.to_retry == true())
    return [(ended, job_id) for ended, job_id in connection.execute(query)]


def _latest_by(time: Column[int], wanted: JobFilter, now: int) -> "Select[int, str]":
    latest, job_id = wanted.before
    return (
        select(time, jobs.c.id)
        .where(time.between(wanted.earliest, latest), or_(time < latest, jobs.c.id < job_id))
        .where(_lasts(now))
        .order_by(time.desc(), jobs.c.id.desc())
        .limit(wanted.limit + 1)
    )


def records(connection: Connection, ids: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    """In the order of `ids`."""
    for start in range(0, len(ids), 128):
        some = ids[start : start + 128]
        rows = connection.execute(select(jobs.c.id, jobs.c.record).where(jobs.c.id.in_(some)))
        found = {job_id: record for job_id, record in rows}  # noqa: C416
        yield from ((job_id, found[job_id]) for job_id in some if job_id in found)


def _lasts(now: int) -> ColumnElement[bool]:
    return or_(jobs.c.expires.is_(None), jobs.c.expires > now)


def _in_groups(
    sizes: Iterable[Sequence[Any]], most_bytes: int = _BYTES_AT_ONCE
) -> Iterator[list[str]]:
    group: list[str] = []
    total = 0
    for job_id, size in sizes:
        if group and total + size > most_bytes:
            yield group
            group, total = [], 0
        group.append(job_id)
        total += size
    if group:
        yield group
