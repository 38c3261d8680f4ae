"""Reads, ends and removes jobs."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tokenq_schemas.errors import JobNotFound
from tokenq_schemas.events import State
from tokenq_schemas.results import JobInfo
from tokenq_store.redis import outputs
from tokenq_store.redis.records import INFO_FIELDS, JobRecord
from tokenq_store.redis.scripts import Call, Operation, first_page, paged

_FAILED_PER_CALL = 5000


class LogPage(NamedTuple):
    last_seq: int
    """That of `done`, or 0."""
    model: str
    workers: int
    events: list[str]
    more: int
    """1 if the log may go on after these."""
    doubt: str = ""
    doubt_after: int = 0


def not_found(job_id: str) -> JobNotFound:
    return JobNotFound(
        f"no job {job_id!r:.210}: the id is wrong, or the job expired or was deleted"
    )


def fetch_some(ids: Sequence[str], names: tuple[str, ...]) -> Operation[list[JobRecord | None]]:
    """The records of the first of these jobs, at least one: about as many as make a megabyte."""
    records: list[JobRecord | None] = []
    for job_id, job in zip(ids, (yield first_page("fetch", ids, " ".join(names))), strict=False):
        record = JobRecord(job_id, job[0], dict(zip(names, job[1], strict=True))) if job else None
        if record and record.lacks_output:
            record.fields["output"] = yield from outputs.read(job_id, record.fields["ended"])
            return [*records, None if record.lacks_output else record]
        records.append(record)
    return records


def fetch_many(ids: Sequence[str], names: tuple[str, ...]) -> Operation[list[JobRecord | None]]:
    records: list[JobRecord | None] = []
    while len(records) < len(ids):
        records += yield from fetch_some(ids[len(records) :], names)
    return records


def fetch(job_id: str, names: tuple[str, ...]) -> Operation[JobRecord]:
    [record] = yield from fetch_many([job_id], names)
    if record is None:
        raise not_found(job_id)
    return record


def read_log(job_id: str, first: int, most: int) -> Operation[LogPage | None]:
    reply = yield Call("read", job_id, first, most)
    return LogPage(*reply) if reply else None


def failed(limit: int) -> Operation[list[JobInfo]]:
    ids: list[str] = []
    for skip in range(0, limit, _FAILED_PER_CALL):
        ids += yield Call("failed", skip, min(limit - skip, _FAILED_PER_CALL))
        if len(ids) < skip + _FAILED_PER_CALL:
            break
    ids = list(dict.fromkeys(ids))  # a failure between two calls repeats one
    return [record.info() for record in (yield from fetch_many(ids, INFO_FIELDS)) if record]


def end(ids: Sequence[str], state: State) -> Operation[list[State | None]]:
    """Stops or cancels jobs. Returns the state in which each has ended, if there is such a job."""
    return [State(s) if s else None for s in (yield from paged("end", ids, state.value))]


def end_one(job_id: str, state: State) -> Operation[State]:
    [after] = yield from end([job_id], state)
    if after is None:
        raise not_found(job_id)
    return after


def delete(ids: Sequence[str]) -> Operation[None]:
    yield from paged("delete", ids)


def delete_one(job_id: str) -> Operation[None]:
    # Checked first, as a repeated script could not tell its own work from an unknown id.
    yield from fetch(job_id, ("state",))
    yield from delete([job_id])


def withdraw(ids: Sequence[str], which: Literal["waiting", "all"]) -> Operation[None]:
    """Removes those that have not ended."""
    yield from paged("withdraw", ids, which)


def restore(record: JobRecord, seconds: float) -> Operation[bool]:
    """Puts an ended job's whole record back for a while. Returns False if its id is in use."""
    fields = dict(record.fields)
    output = fields.pop("output")
    pairs = [part for pair in fields.items() if pair[1] is not None for part in pair]
    while True:
        staged = outputs.Staged(record.id)
        last = yield from staged.all_but_last(output)
        how_long = math.ceil(seconds * 1000)
        word = yield Call("restore", record.id, how_long, staged.name, staged.count, last, *pairs)
        if word != "lost":
            return bool(word == "restored")
