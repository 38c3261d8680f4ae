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
from tokenq.mailbox import Mailbox
from tokenq_schemas import errors
from tokenq_schemas.events import EVENT, Delta, Done, Event, Reset, State
from tokenq_schemas.folding import Fields
from tokenq_schemas.keys import Keys
from tokenq_schemas.records import RESULT_FIELDS, JobRecord
from tokenq_schemas.results import Result
from tokenq_schemas.scripts import Call
from tokenq_schemas.settings import Settings

_PAGE = 256


@dataclass(slots=True)
class Listen:
    """Answered with a mailbox for the channel, which replaces the one before it."""

    channel: str


@dataclass(slots=True)
class Wait:
    """Sleep until the mailbox is woken, or for this long."""

    seconds: float | None


T = TypeVar("T")
Following = Generator[Call | Listen | Wait | T, Any, None]
_INDEFINITELY = Wait(None)


class _Patience:
    """Gives up after the caller's timeout or, without one, when no worker is coming."""

    def __init__(self, timeout: float | None, settings: Settings) -> None:
        self._timeout = timeout
        self._for_workers = settings.worker_patience
        self._since = time.monotonic()
        self._alone_since: float | None = None
        self._model = ""

    def restart(self) -> None:
        self._since = time.monotonic()

    def saw_live_event(self) -> None:
        self._alone_since = None

    def saw_workers(self, model: str, count: int) -> None:
        self._model = model
        self._alone_since = None if count else self._alone_since or time.monotonic()

    def wait(self, job_id: str) -> Wait:
        if self._timeout is not None:
            left = self._since + self._timeout - time.monotonic()
            if left > 0:
                return Wait(left)
            why = self._no_worker() if self._alone_since else "it goes on, so you can wait again"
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
    mailbox: Mailbox = yield Listen(Keys(settings.prefix).events(job_id))
    yield from _until_known(job_id, appears_within)
    seq, last, behind = min(after, 2**53), None, True
    while True:
        if mailbox.messages and not (behind or mailbox.stale):
            batch = [mailbox.messages.popleft()]
            patience.saw_live_event()
        elif behind or mailbox.stale:
            mailbox.stale = False
            # From `seq` itself, to check that the log still agrees with what was yielded.
            reply = yield Call("read", job_id, seq, _PAGE)
            if not reply:
                if not mailbox.messages:
                    raise operations.not_found(job_id)
                behind = False  # it was deleted just now, and its `done` may be in the mailbox
                continue
            final, model, workers, batch = reply
            if 0 < final <= seq:
                if last is None:
                    return
                raise _diverged(job_id)
            if final and not batch:
                yield from _from_result(job_id, seq)
                return
            patience.saw_workers(model, workers)
            behind = len(batch) == _PAGE
        else:
            yield patience.wait(job_id)
            continue
        for raw in batch:
            event = EVENT.validate_json(raw)
            if event.seq == seq + 1:
                seq, last = event.seq, raw
                yield event
                if event.type == "done":
                    return
                patience.restart()
            elif event.seq == seq and last not in (None, raw):
                raise _diverged(job_id)
            elif event.seq > seq or event.type == "done":
                behind = True
                break


def _until_known(job_id: str, seconds: float) -> Generator[Call | Wait, Any, None]:
    """Give a job that someone else submits the time to appear. Its first event ends a wait."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        if any((yield from operations.fetch_many([job_id], ("state",)))):
            return
        yield Wait(left)


def _diverged(job_id: str) -> errors.EventsExpired:
    return errors.EventsExpired(
        f"Redis lost events of job {job_id} that this reader had seen, and the job went on"
        " differently: read it again from the start"
    )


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
    for number, body in enumerate(bodies, 1):
        yield EVENT.validate_python({"job_id": job_id, "seq": number, **body})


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
    mailbox: Mailbox = yield Listen(Keys(settings.prefix).done(record.id))
    while not record.state.ended:
        patience.saw_workers(record.fields["base"], record.workers)
        while not (mailbox.stale or mailbox.messages):
            yield patience.wait(record.id)
        mailbox.stale = False
        mailbox.messages.clear()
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
