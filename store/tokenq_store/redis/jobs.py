"""Reads, ends and removes jobs, also those that have left Redis for the archive."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from pydantic_core import from_json

from tokenq_schemas.errors import ArchiveUnavailable, JobNotFound
from tokenq_schemas.events import State
from tokenq_store.redis import archive, outputs, pieces
from tokenq_store.redis.records import JobRecord
from tokenq_store.redis.scripts import Call, Operation, first_page, paged

_FAILED_PER_CALL = 5000
_MOST_RECALLS = 5
"""A job that was put back may leave again before a slow client has read it."""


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
    records = yield from fetch_some_live(ids, names)
    ids, answers = ids[: len(records)], dict[str, str]()
    for attempt in range(_MOST_RECALLS + 1):
        missing = [
            job_id
            for job_id, record in zip(ids, records, strict=False)
            if record is None and answers.get(job_id) != "absent"
        ]
        if not missing:
            return records
        if attempt and missing[0] != ids[0]:
            return records[: ids.index(missing[0])]
        if attempt < _MOST_RECALLS:
            first, *later = (archive.Name("job", job_id) for job_id in missing)
            found = yield from archive.recall([first], later)
            answers |= zip(missing, found, strict=True)
            if set(found) != {"absent"}:
                records = yield from fetch_some_live(ids, names)
                if found[0] == "restored" and len(records) > ids.index(missing[0]):
                    yield from archive.dismiss(missing[0])
    if answers[ids[0]] == "here":  # but its output has been removed behind our back
        return [None]
    raise ArchiveUnavailable(f"job {ids[0]} keeps leaving Redis before this client has read it")


def fetch_some_live(
    ids: Sequence[str], names: tuple[str, ...]
) -> Operation[list[JobRecord | None]]:
    """The same, of what Redis has."""
    records: list[JobRecord | None] = []
    may_be_large = pieces.FIELDS.intersection(names)
    for job_id, job in zip(ids, (yield first_page("fetch", ids, " ".join(names))), strict=False):
        record = JobRecord(job_id, job[0], dict(zip(names, job[1], strict=True))) if job else None
        stubs = [name for name in may_be_large if record and pieces.is_stub(record.fields[name])]
        if record and (stubs or record.lacks_output):
            return [*records, (yield from _completed(record, stubs))]
        records.append(record)
    return records


def _completed(record: JobRecord, stubs: list[str]) -> Operation[JobRecord | None]:
    """With what was too large for one call, or None if some of that has gone meanwhile."""
    fields = record.fields
    for name in stubs:
        fields[name] = yield from pieces.read(record.id, name, fields[name])
        if fields[name] is None:
            return None
    if record.lacks_output:
        fields["output"] = yield from outputs.read(record.id, fields["ended"])
    return None if record.lacks_output else record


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


def choose(job_id: str, other_id: str, tenant: str) -> Operation[str]:
    """`job_id`, unless there is no such job and `other_id` is one of the tenant's."""
    if (yield from fetch_some_live([job_id], ("state",))) != [None]:
        return job_id
    with suppress(ArchiveUnavailable):  # then whatever is done with `job_id` says so
        names = [archive.Name("job", job_id)]
        if (yield from archive.recall([], names, outwait_outage=False)) == ["absent"]:
            [other] = yield from fetch_many([other_id], ("tenant",))
            if other and other.fields["tenant"] == tenant:
                return other_id
    return job_id


def request(job_id: str) -> Operation[dict[str, Any] | None]:
    stored = (yield from fetch(job_id, ("request",))).fields["request"]
    return dict(from_json(stored)) if stored else None


def read_log(job_id: str, first: int, most: int) -> Operation[LogPage | None]:
    reply = yield Call("read", job_id, first, most)
    return LogPage(*reply) if reply else None


def failed_ids(limit: int) -> Operation[list[str]]:
    """Of those that are not archived yet, the latest first."""
    ids: list[str] = []
    for skip in range(0, limit, _FAILED_PER_CALL):
        ids += yield Call("failed", skip, min(limit - skip, _FAILED_PER_CALL))
        if len(ids) < skip + _FAILED_PER_CALL:
            break
    return list(dict.fromkeys(ids))  # a failure between two calls repeats one


def end(ids: Sequence[str], state: State) -> Operation[list[State | None]]:
    """Stops or cancels jobs. Returns the state in which each has ended, if Redis has it."""
    states = yield from paged("end", ids, state.value)
    return [State(after) if after else None for after in states]


def end_one(job_id: str, state: State) -> Operation[State]:
    [after] = yield from end([job_id], state)
    return after or (yield from fetch(job_id, ("state",))).state


def delete(ids: Sequence[str]) -> Operation[None]:
    yield from paged("delete", ids)


def delete_one(job_id: str) -> Operation[None]:
    # Checked first, as a repeated script could not tell its own work from an unknown id.
    [record] = yield from fetch_some_live([job_id], ("state", "archived"))
    is_archived = record and record.fields["archived"]
    with suppress(ArchiveUnavailable):  # then it may exist, and must go if it does
        if record is None:
            # As for later: that it exists is enough, and a large one can stay where it is.
            names = [archive.Name("job", job_id)]
            if (yield from archive.recall([], names, outwait_outage=False)) == ["absent"]:
                raise not_found(job_id)
            is_archived = True
    yield from delete([job_id])
    if is_archived:
        yield from archive.until_deleted(job_id)


def withdraw(ids: Sequence[str], which: Literal["waiting", "all"]) -> Operation[None]:
    """Removes those that have not ended."""
    yield from paged("withdraw", ids, which)
