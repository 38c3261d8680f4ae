"""Reading a job as it happens, without I/O.

These operations yield effects for a client to carry out. Anything else that they yield is an item
for the caller.
"""

import time
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from tokenq import operations
from tokenq.replay import Replay, numbered
from tokenq.subscription import Subscription
from tokenq_schemas import errors
from tokenq_schemas.cursors import mark_of, marked, read_cursor
from tokenq_schemas.events import EVENT, Delta, Done, Event, Reset, State
from tokenq_schemas.folding import Fields
from tokenq_schemas.results import Result
from tokenq_schemas.settings import Settings
from tokenq_store.redis.connection import DISK_FULL
from tokenq_store.redis.keys import Keys
from tokenq_store.redis.records import RESULT_FIELDS, JobRecord
from tokenq_store.redis.scripts import Call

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
_INDEFINITELY = Wait(None)


class _Patience:
    """Gives up after the caller's timeout or, without one, when nothing is coming."""

    def __init__(self, timeout: float | None, settings: Settings) -> None:
        self._timeout = timeout
        self._for_workers = settings.worker_patience
        self._for_redis = settings.read_patience
        self._since = time.monotonic()
        self._alone_since: float | None = None
        self._disk_full_since: float | None = None
        self._model = ""

    def restart(self) -> None:
        self._since = time.monotonic()

    def saw_live_event(self) -> None:
        self._alone_since = self._disk_full_since = None

    def saw_workers(self, model: str, count: int) -> None:
        """A count of -1 means that Redis's disk is full."""
        self._model, now = model, time.monotonic()
        self._alone_since = None if count else self._alone_since or now
        self._disk_full_since = None if count >= 0 else self._disk_full_since or now

    def wait(self, job_id: str) -> Wait:
        if self._disk_full_since and time.monotonic() >= self._disk_full_since + self._for_redis:
            raise errors.RedisUnavailable(f"job {job_id} is paused, as Redis {DISK_FULL}")
        if self._timeout is not None:
            left = self._since + self._timeout - time.monotonic()
            if left > 0:
                return Wait(left)
            why = self._no_worker() if self._alone_since else "it goes on, so you can wait again"
            why = f"Redis {DISK_FULL}" if self._disk_full_since else why
            raise errors.WaitTimeout(f"waited {self._timeout:g} s for job {job_id}: {why}")
        if self._alone_since is None or self._for_workers == "forever":
            return _INDEFINITELY
        left = self._alone_since + self._for_workers - time.monotonic()
        if left > 0:
            return Wait(left)
        raise errors.NoWorker(f"job {job_id} is still waiting: {self._no_worker()}")

    def _no_worker(self) -> str:
        return f"no worker is up; start one with `tokenq worker --model {self._model}`"


def events(
    job_id: str, after: int, timeout: float | None, settings: Settings, appears_within: float = 0
) -> Following[Event]:
    """Each event after `after`, once and in order: live ones, with any gap filled from the log."""
    if after < 0:
        raise errors.InvalidRequest(f"after is {after}: give the last seq that you saw, or 0")
    patience = _Patience(timeout, settings)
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
            patience.saw_live_event()
        elif behind or subscription.stale or subscription.messages:
            subscription.stale = False
            heard = _empty(subscription)  # they are in the log, unless Redis has lost them
            # From `seq` itself, to check that the log still agrees with what was yielded.
            reply = yield Call("read", job_id, seq, _PAGE)
            if reply:
                final, model, workers, batch, *doubt = reply
                lost = _in_doubt(seq, mark, final, *doubt) or (0 < final <= seq and bool(last))
                if lost:
                    continue
                if 0 < final <= seq:
                    return
                if final and not batch:
                    yield from _from_result(job_id, replay.told if replay else seq)
                    return
                patience.saw_workers(model, workers)
                behind, ahead = len(batch) == _PAGE, seq > 0 and not batch
                if doubt and not ahead:
                    mark = mark_of(doubt[0])
            elif batch := heard + _empty(subscription):
                behind = ahead = False  # it was deleted just now, and its `done` may be among them
            else:
                raise operations.not_found(job_id)
        else:
            yield patience.wait(job_id)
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
                patience.restart()
            elif event.seq == seq:
                if lost := last not in (None, raw):
                    break
            elif event.seq > seq or event.type in ("started", "done"):
                behind = True
                break


def _empty(subscription: Subscription) -> list[str]:
    return [subscription.messages.popleft() for _ in range(len(subscription.messages))]


def _in_doubt(seq: int, mark: int | None, final: int, doubt: str = "", after: int = 0) -> bool:
    """Whether a reader at this place may have been given events that Redis has lost."""
    same_either_way = 0 if final == 1 else 1  # `started`
    return bool(doubt) and mark != mark_of(doubt) and seq > max(after, same_either_way)


def _with_mark(event: Event, mark: int | None) -> Event:
    if mark is not None:
        event.seq = marked(event.seq, mark)
    return event


def _count_choices(job_id: str) -> Generator[Call, Any, int]:
    return int((yield from operations.fetch(job_id, ("choices",))).fields["choices"] or 1)


def _until_known(job_id: str, seconds: float) -> Generator[Call | Wait, Any, None]:
    """Give a job that someone else submits the time to appear. Its first event ends a wait."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        if any((yield from operations.fetch_many([job_id], ("state",)))):
            return
        yield Wait(left)


def _from_result(job_id: str, seq: int) -> Following[Event]:
    if seq:
        raise errors.EventsExpired(
            f"the event log of job {job_id} has expired, so it cannot be read from seq {seq}:"
            " read it from the start, or fetch its result"
        )
    record = yield from operations.fetch(job_id, RESULT_FIELDS)
    info = record.info()
    bodies: list[Fields] = [{"type": "started"}] if info.attempts else []
    bodies += [{"type": "delta", **delta} for delta in record.deltas()]
    bodies.append({"type": "done", "status": info.status})
    if info.error:
        bodies[-1]["error"] = info.error
    yield from numbered(job_id, bodies, 1)


def results(ids: Iterable[str], timeout: float | None, settings: Settings) -> Following[Result]:
    """The jobs' results in order, however they ended. `timeout` is for each."""
    patience = _Patience(timeout, settings)
    ahead, width = iter(ids), 1
    window: list[str] = []
    while window := window + list(islice(ahead, max(width - len(window), 0))):
        asked = window[:width]
        records = yield from operations.fetch_many(asked, RESULT_FIELDS)
        width = min(2 * width, _PAGE)  # fetch more at once while the jobs turn out to have ended
        for job_id, record in zip(asked, records, strict=True):
            if record is None:
                raise operations.not_found(job_id)
            had_ended = record.state.ended
            if not had_ended:
                record = yield from _until_ended(record, patience, settings)
            del window[0]
            yield record.result()
            patience.restart()
            if not had_ended:  # the other records are out of date by now
                width = 2
                break


def _until_ended(
    record: JobRecord, patience: _Patience, settings: Settings
) -> Generator[Call | Listen | Wait, Any, JobRecord]:
    subscription: Subscription = yield Listen(Keys(settings.prefix).done(record.id))
    while not record.state.ended:
        patience.saw_workers(record.fields["base"], record.workers)
        while not (subscription.stale or subscription.messages):
            yield patience.wait(record.id)
        subscription.stale = False
        subscription.messages.clear()
        record = yield from operations.fetch(record.id, RESULT_FIELDS)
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
