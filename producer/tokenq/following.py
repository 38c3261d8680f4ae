"""Reading a job as it happens, without I/O.

These operations yield effects for a client to carry out. Anything else that they yield is an item
for the caller.
"""

import time
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from tokenq.replay import Replay, numbered
from tokenq.waiting import WaitLimit
from tokenq_schemas import errors
from tokenq_schemas.cursors import mark_of, marked, read_cursor
from tokenq_schemas.events import EVENT, Delta, Done, Event, Reset, State
from tokenq_schemas.folding import Fields
from tokenq_schemas.results import Result
from tokenq_schemas.settings import Settings
from tokenq_store.redis import jobs
from tokenq_store.redis.keys import Keys
from tokenq_store.redis.records import RESULT_FIELDS, JobRecord
from tokenq_store.redis.scripts import Call, Operation
from tokenq_store.redis.subscription import Subscription

_PAGE = 256


@dataclass(slots=True)
class Listen:
    """Answered with a subscription for the channel, which replaces the one before it."""

    channel: str


@dataclass(slots=True)
class Wait:
    """Sleep until the subscription is woken, or for this long."""

    seconds: float | None


T = TypeVar("T")
Following = Generator[Call | Listen | Wait | T, Any, None]


def events(
    job_id: str, after: int, timeout: float | None, settings: Settings, appears_within: float = 0
) -> Following[Event]:
    """Each event after `after`, once and in order: live ones, with any gap filled from the log."""
    if after < 0:
        raise errors.InvalidRequest(f"after is {after}: give the last seq that you saw, or 0")
    limit = WaitLimit(timeout, settings)
    subscription: Subscription = yield Listen(Keys(settings.prefix).events(job_id))
    yield from _until_known(job_id, appears_within)
    seq, mark = read_cursor(after)
    last, digest = None, 0  # of the events that have been read
    behind, ahead, lost = True, False, False  # the reader, compared with the log
    replay: Replay | None = None
    while True:
        if lost:
            replay = replay or Replay(seq, digest, (yield from _count_choices(job_id)))
            seq, last, digest, behind, lost = 0, None, 0, True, False
        if subscription.messages and not (behind or ahead or subscription.stale):
            batch = [subscription.messages.popleft()]
            limit.saw_progress()
        elif behind or subscription.stale or subscription.messages:
            subscription.stale = False
            heard = _empty(subscription)  # they are in the log, unless Redis has lost them
            # From `seq` itself, to check that the log still agrees with what was yielded.
            if page := (yield from jobs.read_log(job_id, seq, _PAGE)):
                final, batch = page.last_seq, page.events
                lost = _in_doubt(seq, mark, page) or (0 < final <= seq and bool(last))
                if lost:
                    continue
                if 0 < final <= seq:
                    return
                if final and not batch:
                    yield from _from_result(job_id, replay.told if replay else seq)
                    return
                limit.saw_workers(page.model, page.workers)
                behind, ahead = bool(page.more), seq > 0 and not batch
                if page.doubt and not ahead:
                    mark = mark_of(page.doubt)
            elif batch := heard + _empty(subscription):
                behind = ahead = False  # it was deleted just now, and its `done` may be among them
            else:
                yield from jobs.fetch(job_id, ("state",))  # brings it from the archive, or raises
                behind = True
        else:
            yield Wait(limit.left(job_id))
            continue
        for raw in batch:
            event = EVENT.validate_json(raw)
            if event.seq == seq + 1:
                seq, last, digest = event.seq, raw, digest ^ hash(raw)
                if replay is None:
                    yield event if mark is None else _with_mark(event, mark)
                elif (instead := replay.add(raw, digest)) is not None:
                    for one in instead:  # a reader that leaves before the last is still in doubt
                        yield _with_mark(one, mark if one.seq >= replay.rejoins_at else None)
                    replay = None
                if event.type == "done":
                    return
                limit.restart()
            elif event.seq == seq:
                if lost := last not in (None, raw):
                    break
            elif event.seq > seq or event.type in ("started", "done"):
                behind = True
                break


def _empty(subscription: Subscription) -> list[str]:
    return [subscription.messages.popleft() for _ in range(len(subscription.messages))]


def _in_doubt(seq: int, mark: int | None, page: jobs.LogPage) -> bool:
    """Whether a reader at this place may have been given events that Redis has lost."""
    same_either_way = 0 if page.last_seq == 1 else 1  # `started`
    return (
        bool(page.doubt)
        and mark != mark_of(page.doubt)
        and seq > max(page.doubt_after, same_either_way)
    )


def _with_mark(event: Event, mark: int | None) -> Event:
    if mark is not None:
        event.seq = marked(event.seq, mark)
    return event


def _count_choices(job_id: str) -> Operation[int]:
    return int((yield from jobs.fetch(job_id, ("choices",))).fields["choices"] or 1)


def _until_known(job_id: str, seconds: float) -> Generator[Call | Wait, Any, None]:
    """Give a job that someone else submits the time to appear. Its first event ends a wait."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        if any((yield from jobs.fetch_many([job_id], ("state",)))):
            return
        yield Wait(left)


def _from_result(job_id: str, seq: int) -> Following[Event]:
    if seq:
        raise errors.EventsExpired(
            f"the event log of job {job_id} has expired, so it cannot be read from seq {seq}:"
            " read it from the start, or fetch its result"
        )
    record = yield from jobs.fetch(job_id, RESULT_FIELDS)
    info = record.info()
    bodies: list[Fields] = [{"type": "started"}] if info.attempts else []
    bodies += [{"type": "delta", **delta} for delta in record.deltas()]
    bodies.append({"type": "done", "status": info.status})
    if info.error:
        bodies[-1]["error"] = info.error
    yield from numbered(job_id, bodies, 1)


def results(ids: Iterable[str], timeout: float | None, settings: Settings) -> Following[Result]:
    """The jobs' results in order, however they ended. `timeout` is for each."""
    limit = WaitLimit(timeout, settings)
    ahead, width = iter(ids), 1
    window: list[str] = []
    while window := window + list(islice(ahead, max(width - len(window), 0))):
        asked = window[:width]
        records = yield from jobs.fetch_some(asked, RESULT_FIELDS)
        width = min(2 * width, _PAGE)  # fetch more at once while the jobs turn out to have ended
        for job_id, record in zip(asked, records, strict=False):
            if record is None:
                raise jobs.not_found(job_id)
            had_ended = record.state.ended
            if not had_ended:
                record = yield from _until_ended(record, limit, settings)
            del window[0]
            yield record.result()
            limit.restart()
            if not had_ended:  # the other records are out of date by now
                width = 2
                break


def _until_ended(
    record: JobRecord, limit: WaitLimit, settings: Settings
) -> Generator[Call | Listen | Wait, Any, JobRecord]:
    subscription: Subscription = yield Listen(Keys(settings.prefix).done(record.id))
    while not record.state.ended:
        limit.saw_workers(record.fields["base"], record.workers)
        while not (subscription.stale or subscription.messages):
            yield Wait(limit.left(record.id))
        subscription.stale = False
        subscription.messages.clear()
        record = yield from jobs.fetch(record.id, RESULT_FIELDS)
    return record


def usable(result: Result) -> Result:
    """The result of a completed or stopped job; a typed error for the others."""
    if result.status in (State.COMPLETED, State.STOPPED):
        return result
    kind = {State.FAILED: errors.JobFailed, State.EXPIRED: errors.JobExpired}
    reason = f": {result.error.message}" if result.error else ""
    raise kind.get(result.status, errors.JobCancelled)(
        f"job {result.job_id} {result.status}{reason}", result
    )


class TextCursor:
    """Picks one choice's deltas out of a stream, for consumers that cannot take text back."""

    def __init__(self, index: int) -> None:
        self._index = index
        self._has_output = False
        self.went_wrong = False

    def deltas(self, event: Event) -> Iterator[Delta]:
        if isinstance(event, Delta) and event.index == self._index:
            self._has_output = True
            yield event
        elif isinstance(event, Reset) and event.index == self._index and self._has_output:
            raise errors.StreamReset(
                f"job {event.job_id} had to start again and its text changed: use its result, or"
                " read stream() and handle `reset` events"
            )
        elif isinstance(event, Done):
            self.went_wrong = event.status not in (State.COMPLETED, State.STOPPED)
