"""Reads, ends and removes jobs."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from tokenq_schemas.errors import JobNotFound
from tokenq_schemas.events import State
from tokenq_schemas.results import JobInfo
from tokenq_store.redis.records import INFO_FIELDS, JobRecord, read_records
from tokenq_store.redis.scripts import Call, Operation


class LogPage(NamedTuple):
    last_seq: int
    """That of `done`, or 0."""
    model: str
    workers: int
    events: list[str]
    doubt: str = ""
    doubt_after: int = 0


def not_found(job_id: str) -> JobNotFound:
    return JobNotFound(
        f"no job {job_id!r:.210}: the id is wrong, or the job expired or was deleted"
    )


def fetch_many(ids: list[str], names: tuple[str, ...]) -> Operation[list[JobRecord | None]]:
    return read_records(ids, names, (yield Call("fetch", " ".join(names), *ids)))


def fetch(job_id: str, names: tuple[str, ...]) -> Operation[JobRecord]:
    [record] = yield from fetch_many([job_id], names)
    if record is None:
        raise not_found(job_id)
    return record


def read_log(job_id: str, first: int, most: int) -> Operation[LogPage | None]:
    reply = yield Call("read", job_id, first, most)
    return LogPage(*reply) if reply else None


def failed(limit: int) -> Operation[list[JobInfo]]:
    ids = yield Call("failed", limit)
    return [record.info() for record in (yield from fetch_many(ids, INFO_FIELDS)) if record]


def end(ids: Sequence[str], state: State) -> Operation[list[State | None]]:
    """Stops or cancels jobs. Returns the state in which each has ended, if there is such a job."""
    return [State(after) if after else None for after in (yield Call("end", state.value, *ids))]


def end_one(job_id: str, state: State) -> Operation[State]:
    [after] = yield from end([job_id], state)
    if after is None:
        raise not_found(job_id)
    return after


def delete(ids: Sequence[str]) -> Operation[None]:
    yield Call("delete", *ids)


def delete_one(job_id: str) -> Operation[None]:
    # Checked first, as a repeated script could not tell its own work from an unknown id.
    yield from fetch(job_id, ("state",))
    yield from delete([job_id])


def withdraw(ids: Sequence[str], which: Literal["waiting", "all"]) -> Operation[None]:
    """Removes those that have not ended."""
    yield Call("withdraw", which, *ids)
