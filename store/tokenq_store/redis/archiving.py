"""The archiver's side of Redis: what it takes, lets go of and answers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from pydantic_core import to_json

from tokenq_schemas.limits import MAX_REQUEST_BYTES
from tokenq_store.redis import jobs
from tokenq_store.redis.archived import ArchivedJob, Names
from tokenq_store.redis.outputs import Staged
from tokenq_store.redis.pieces import Pieces
from tokenq_store.redis.records import WHOLE_FIELDS
from tokenq_store.redis.scripts import CALL_BYTES, Call, Operation

AT_ONCE = 500
"""Jobs in one script call and one transaction."""
_BYTES_AT_ONCE = 16 * 1024 * 1024


def beat(
    name: str,
    seconds: float,
    *,
    problem: str = "",
    archive_id: str | None = None,
    keep_requests: bool = False,
    replace: bool = False,
) -> Operation[str | None]:
    """Says that this archiver is up for `seconds` more. Returns the id of the fleet's archive."""
    flags = "keep" if keep_requests else "", "replace" if replace else ""
    return (yield Call("archive_beat", name, seconds, problem, archive_id or "", *flags)) or None


@dataclass
class Turn:
    """What one transaction has to do. The values of the two dicts are versions."""

    name: str
    now: int
    deletes: dict[str, str]
    usage: list[tuple[int, str, str]]
    """The day, field and value of each entry; see usage.lua."""
    taken: dict[str, str] = field(default_factory=dict)
    jobs: list[ArchivedJob] = field(default_factory=list)
    """Those of `taken` that Redis still had."""

    @property
    def day(self) -> int:
        return self.now // 86_400_000_000


def take(archive_id: str, name: str) -> Operation[Turn | None]:
    """Call it with the database's lock. None if another archiver has yet to `release`."""
    if not (reply := (yield Call("archive_take", archive_id, name, AT_ONCE, AT_ONCE))):
        return None
    now, deletes, waiting, usage = reply
    turn, size = Turn(name, now, dict(zip(deletes[::2], deletes[1::2], strict=True)), usage), 0
    while waiting and size < _BYTES_AT_ONCE:
        records = yield from jobs.fetch_some_live(
            [job_id for job_id, _, _ in waiting], WHOLE_FIELDS
        )
        for record, (job_id, version, expires) in zip(records, waiting, strict=False):
            turn.taken[job_id] = version
            if record and record.state.ended:
                turn.jobs.append(ArchivedJob.of(record, None if expires < 0 else expires * 1000))
                size += turn.jobs[-1].size + len(record.fields["turns"] or "")
        del waiting[: len(records)]
    return turn


def release(turn: Turn, removed: Iterable[Names]) -> Operation[None]:
    """Call it once the turn is committed. `removed` are the rows that it deleted."""
    names = {job.id: _for_lua(job.names) for job in turn.jobs}
    yield Call(
        "archive_release",
        turn.name,
        to_json([_for_lua(row) for row in removed if row.remembered]),
        to_json(list(turn.deletes.items())),
        to_json([(*taken, *names.get(taken[0], ())) for taken in turn.taken.items()]),
    )


def _for_lua(names: Names) -> tuple[str, str]:
    return " ".join(names.remembered), _milliseconds(names.expires)


def _milliseconds(expires: int | None) -> str:
    return str(-1 if expires is None else expires // 1000)


class Upkeep(NamedTuple):
    goes_on: int
    names_after: str | None = None
    """Redis wants the names of the archived jobs after this id."""


def upkeep(archive_id: str, after: str | None, rows: Sequence[Names]) -> Operation[Upkeep]:
    """`rows` are the next AT_ONCE named jobs, if the last step wanted those `after` an id."""
    if after is None:
        return Upkeep(*(yield Call("archive_upkeep", archive_id)))
    names = [(name, _milliseconds(row.expires)) for row in rows for name in row.remembered]
    last = rows[-1].id if len(rows) == AT_ONCE else ""
    return Upkeep(*(yield Call("archive_upkeep", archive_id, after, last, to_json(names))))


@dataclass
class Questions:
    now: int
    needed: set[str]
    """The names of jobs to put back even if they are large."""
    ids: list[str] = field(default_factory=list)
    key_digests: list[str] = field(default_factory=list)
    lists: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The kind of each question for a list, and what it wants as JSON."""


def questions(archive_id: str) -> Operation[Questions | None]:
    now, texts, needed = yield Call("archive_questions", archive_id, AT_ONCE // 2)
    asked = Questions(now, set(needed))
    for text in texts:
        kind, _, subject = text.partition(":")
        if kind in ("job", "key"):
            (asked.ids if kind == "job" else asked.key_digests).append(subject)
        else:
            asked.lists[text] = kind, subject.partition(":")[2]
    return asked if texts else None


def restore(asked: Questions, found: Sequence[ArchivedJob]) -> Operation[list[str]]:
    """Returns the questions that this has answered."""
    arguments: list[str | bytes | int] = []
    for job in found:
        staged = Staged(job.id)
        last = yield from staged.all_but_last(job.output.decode())
        request = yield from _whole_or_stub("request", job.request or b"", MAX_REQUEST_BYTES)
        arguments += job.id, _milliseconds(job.expires), job.record, request
        arguments += job.response or b"", staged.name, staged.count, last
    return list((yield Call("archive_restore", asked.now, *arguments)))


def _whole_or_stub(field: str, value: bytes, most_whole: int) -> Operation[str | bytes]:
    if len(value) <= most_whole:
        return value
    large = Pieces({field: value})
    yield from large.stage()
    return large.stubs[field]


def settle_rest(asked: Questions, restored: set[str], large: set[str]) -> Operation[None]:
    """Of the names that were asked for, those in neither set belong to no job."""
    names = {*(f"job:{job_id}" for job_id in asked.ids), *(f"key:{d}" for d in asked.key_digests)}
    for word, which in (("large", large), ("absent", names - restored - large)):
        if which:
            yield Call("archive_answer", asked.now, word, to_json(list(which)))


class Listed(NamedTuple):
    """A row of an answer, and what tells whether it has been deleted or erased meanwhile."""

    job_id: str
    tenant: str
    created: int
    json: str | bytes


def answer(
    asked: Questions, question: str, listed: Sequence[Listed], cursor: object
) -> Operation[None]:
    flat: Iterable[Any] = chain.from_iterable(listed)
    yield Call("archive_answer", asked.now, to_json(cursor), to_json([question]), *flat)


def answer_with_turns(asked: Questions, question: str, page: bytes) -> Operation[None]:
    sent = yield from _whole_or_stub("turns", page, CALL_BYTES)
    yield Call("archive_answer", asked.now, sent, to_json([question]))
