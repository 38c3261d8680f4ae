"""What clients ask of the archive. It all goes through Redis, where an archiver answers."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from secrets import token_hex
from typing import Literal, NamedTuple

from tokenq_schemas.archive import ArchiverReport, ArchiveStatus, JobFilter, JobPage
from tokenq_schemas.errors import ArchiveUnavailable, RedisUnavailable, TokenqError
from tokenq_store.redis.connection import DISK_FULL
from tokenq_store.redis.scripts import Call, Operation, Pause

ListKind = Literal["list", "failed"]
"""By time of submit; or the failed jobs that have not been retried, by time of failure."""

_QUESTIONS_PER_CALL = 256
_A_MOMENT = 2
_START_ONE = "start one with `tokenq archiver`"
_REASONS = {
    "up": "no archiver has answered: see the log of `tokenq archiver`",
    "down": f"no archiver is up: {_START_ONE}",
    "none": f"no archiver is up: {_START_ONE}",
    "disk_full": f"Redis {DISK_FULL}",
}


class Name(NamedTuple):
    kind: Literal["job", "key"]
    value: str
    """A job's id, or its idempotency key."""


class Backlog(NamedTuple):
    archivers: list[tuple[str, str]]
    waiting: int
    deletes: int
    lag_us: int
    stored: int
    has_scanned: int
    is_deleting: int
    changed_tenants: int
    tenants_to_erase: int
    lacks_tenants: int
    usage_days: int

    @property
    def is_working(self) -> bool:
        return any(not problem for _, problem in self.archivers)

    @property
    def has_work(self) -> bool:
        of_tenants = self.changed_tenants or self.tenants_to_erase or self.usage_days
        return bool(self.waiting or self.deletes or of_tenants)

    @property
    def hindrance(self) -> str:
        if self.is_working:
            return "the archivers are behind: try again"
        return self.archivers[0][1] if self.archivers else _REASONS["down"]


def backlog(deleted_id: str = "", pause: Pause | None = None) -> Operation[Backlog | None]:
    reply = yield Call("archive_status", deleted_id, pause=pause)
    return Backlog(*reply) if reply else None


def status() -> Operation[ArchiveStatus | None]:
    """None if the fleet has no archive."""
    if (state := (yield from backlog())) is None:
        return None
    return ArchiveStatus(
        archivers=[
            ArchiverReport(name=name, problem=problem or None)
            for name, problem in sorted(state.archivers)
        ],
        waiting=state.waiting,
        deletes=state.deletes + state.tenants_to_erase,
        lag=state.lag_us / 1e6,
        stored=state.stored,
    )


def recall(
    needed: Sequence[Name], later: Sequence[Name] = (), *, outwait_outage: bool = True
) -> Operation[list[str]]:
    """Has archived jobs put back in Redis for a few seconds; of the `later` ones, the small.

    Returns for each `here` if Redis had it, `restored`, `large`, or `absent` if there is none.
    """
    questions = [f"{kind}:{value}" for kind, value in (*needed, *later)]
    answers: list[str] = []
    for start in range(0, len(questions), _QUESTIONS_PER_CALL):
        some = questions[start : start + _QUESTIONS_PER_CALL]
        answers += yield from _ask(some, questions[: len(needed)], outwait_outage)
    return answers


def dismiss(job_id: str) -> Operation[None]:
    """For a job that was restored and has been read: a large one need not stay."""
    yield Call("archive_dismiss", job_id)


def page(kind: ListKind, wanted: JobFilter) -> Operation[JobPage | None]:
    """Of archived jobs only. None if the fleet has no archive."""
    answer = yield from ask(kind, wanted.model_dump_json())
    return JobPage.model_validate_json(answer) if answer else None


def ask(kind: ListKind | Literal["usage", "turns"], wanted: str) -> Operation[str | None]:
    """A page as JSON. None if the fleet has no archive."""
    [answer] = yield from _ask([f"{kind}:{token_hex(8)}:{wanted}"])
    return None if answer == "absent" else answer


def until_whole() -> Operation[None]:
    """Waits until each ended job is in the archive or on its way there, so that a list has all."""
    since, pause = time.monotonic(), None
    while (state := (yield from backlog(pause=pause))) and not state.has_scanned:
        why = "is still being filled: try again" if state.archivers else f"is away: {_START_ONE}"
        pause = Pause(since, ArchiveUnavailable(f"the archive {why}"), not state.is_working)


def until_deleted(job_id: str) -> Operation[None]:
    """Gives a working archiver a moment to remove the job, which it does in any case."""
    yield from _give_a_moment(lambda state: state.is_deleting, job_id)


def until_stored() -> Operation[None]:
    """The same, to bring the tenants of Redis and the database in line."""
    yield from _give_a_moment(lambda state: state.changed_tenants or state.lacks_tenants)


def until_erased() -> Operation[bool]:
    """Waits for as long as an archiver works on erasing tenants. Returns whether it is done."""
    while (state := (yield from backlog())) and state.tenants_to_erase and state.is_working:
        yield from _give_a_moment(lambda state: state.tenants_to_erase)
    return not (state and state.tenants_to_erase)


def _give_a_moment(is_left: Callable[[Backlog], int], deleted_id: str = "") -> Operation[None]:
    pause = Pause(time.monotonic(), ArchiveUnavailable(), is_outage=False)
    with suppress(RedisUnavailable):
        while time.monotonic() < pause.since + _A_MOMENT:
            state = yield from backlog(deleted_id, pause)
            if not (state and is_left(state) and state.is_working):
                return


def identity() -> Operation[str]:
    """The id that the fleet's database has, or ''."""
    return str((yield Call("archive_id")))


def remind(known_id: str) -> Operation[str]:
    """To be repeated with what it returned before, at first ''. See archive_remind.lua."""
    return str((yield Call("archive_remind", known_id)))


def forget() -> Operation[None]:
    if (yield Call("archive_forget")) == "in_use":
        raise TokenqError("an archiver is up: stop it first")


def _ask(
    questions: list[str], needed: Sequence[str] = (), outwait_outage: bool = True
) -> Operation[list[str]]:
    since, pause = time.monotonic(), None
    answers: dict[str, str] = {}
    while True:
        open_ones = [question for question in questions if question not in answers]
        first = sum(question in needed for question in open_ones)
        word, problem, replies = yield Call("archive_ask", first, *open_ones, pause=pause)
        for question, reply in zip(open_ones, replies, strict=True):
            if reply != "asked":
                answers[question] = "restored" if pause and reply == "here" else reply
        if "asked" not in replies:
            return [answers[question] for question in questions]
        kind, _, subject = open_ones[replies.index("asked")].partition(":")
        what = {"job": f"job {subject}", "key": "a job with this idempotency key"}.get(kind)
        held = f"{what} may be" if what else "usage is" if kind == "usage" else "ended jobs are"
        error = ArchiveUnavailable(f"{held} in the archive, but {problem or _REASONS[word]}")
        if word in ("down", "troubled") and not outwait_outage:
            raise error
        pause = Pause(since, error, is_outage=word not in ("up", "none"))
