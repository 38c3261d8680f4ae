"""Keeps a window of a batch's rows in Redis, and takes their results out as they end."""

import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import chain, compress

from pydantic_core import from_json

from tokenq.batch.jobs import PAGE, Jobs, pages
from tokenq.batch.ledger import Ledger, Pending
from tokenq.batch.window import ROW_BYTES, Window
from tokenq.client import Client
from tokenq.waiting import WaitLimit
from tokenq_schemas.errors import (
    BudgetSpent,
    InvalidRequest,
    LimitReached,
    NotAllowed,
    QueueFull,
    RedisFull,
    TokenqError,
    UnknownModel,
)
from tokenq_schemas.events import Failure, State
from tokenq_schemas.requests import kind_in
from tokenq_store.redis.records import NOBODY_HAS_IT, QUEUE_PAUSED

_ROWS_PER_SUBMIT = 1000
_BYTES_PER_SUBMIT = 8 * 1024 * 1024
_MOST_LOSSES = 3
_LOST = Failure(code="lost", message="its result kept vanishing: raise TOKENQ_RESULT_TTL")
_RATE_SECONDS = 60
_LONGEST_WAIT = 5  # seconds before a refused submit is tried again, as a limit may be raised
_HELD_UP = 0, NOBODY_HAS_IT, QUEUE_PAUSED
_PASSING = LimitReached, QueueFull
_NEEDS_SOMEONE = BudgetSpent, NotAllowed, RedisFull, UnknownModel


def _is_the_rows_fault(error: TokenqError) -> bool:
    """A tenant that Redis lacks is not: after a wipe, that may be only for a moment."""
    if isinstance(error, NotAllowed):
        return error.limit != "tenant"
    return isinstance(error, InvalidRequest)


class Driver:
    def __init__(self, client: Client, ledger: Ledger, window: Window | None = None) -> None:
        self._client, self._ledger, self._window = client, ledger, window or Window()
        self._is_tireless = client.settings.worker_patience == "forever"
        self._jobs = Jobs(client, ledger)
        self._at_once = _ROWS_PER_SUBMIT
        self._turn = self._rover = 0
        self._submit_at = 0.0
        self._losses: Counter[int] = Counter()
        self._samples: deque[tuple[float, int, int]] = deque()
        self._limit = WaitLimit(None, client.settings)
        self._no_room: str | None = None

    def steps(self) -> Iterator[None]:
        """Runs until each row has a result, and yields whenever the status may have changed."""
        self._jobs.remove_recorded()
        self._find_earlier()
        moved_at = time.monotonic()
        while (status := self._ledger.manifest.status).done < status.total:
            done = status.done
            while self._submit_some():
                yield
            yield from self._survey()
            self._give_way()
            self._limit.left_for_workers("{}, then run the batch again to go on")
            self._measure()
            yield
            moved_at = time.monotonic() if status.done > done else moved_at
            if status.done < min(done + PAGE, status.total):
                idle = time.monotonic() - moved_at
                pause = min(max(len(self._window.rows) / 4000, idle / 20, 0.02), 0.25)
                time.sleep(pause / max(self._window.fraction, 0.25))

    def _find_earlier(self) -> None:
        """The rows that an earlier run left in Redis."""
        maybe = self._ledger.maybe_in_redis()
        records = chain.from_iterable(self._jobs.fetch(p, "state") for p in pages(list(maybe)))
        self._window.reset(list(compress(maybe.items(), records)))

    def _give_way(self) -> None:
        for page in pages(self._window.excess()):
            self._jobs.take_back(page)
            self._look_at(page)

    def _submit_some(self) -> bool:
        window, half_queue = self._window, max(self._client.settings.max_queued // 2, 1)
        free = window.free()
        room = min(free, half_queue - len(window.rows), self._at_once)
        if room <= 0 or time.monotonic() < self._submit_at:
            return False
        rows = self._ledger.pending(self._turn, room, min(free * ROW_BYTES, _BYTES_PER_SUBMIT))
        if not rows:
            return False
        if bad := [(row.number, row.problem) for row in rows if row.problem]:
            self._jobs.record({n: Failure(code="invalid_request", message=why) for n, why in bad})
        new = [row for row in rows if not row.problem and row.number not in window.rows]
        admitted = window.admit(new)
        accepted = self._submit(admitted) if admitted else 0
        for row in admitted[accepted:]:
            window.release(row.number)
        self._turn = new[accepted].turn - 1 if accepted < len(new) else rows[-1].turn
        return bool(admitted or not new)

    def _submit(self, rows: list[Pending]) -> int:
        """How many were accepted."""
        self._no_room = None
        with self._ledger.changing() as manifest:
            manifest.reached = max(manifest.reached, rows[-1].turn)
            manifest.load = self._window.load
        try:
            self._jobs.submit(rows)
        except (*_PASSING, *_NEEDS_SOMEONE, InvalidRequest) as error:
            accepted = len(error.accepted)
            self._at_once = min(2 * accepted + 8, _ROWS_PER_SUBMIT)
            if isinstance(error, RedisFull) and error.never_fits:
                self._fail_alike(rows[accepted : accepted + 1], error)
                return accepted
            if _is_the_rows_fault(error):
                self._fail_alike(rows[accepted:], error)
                return accepted
            if len(self._window.rows) == len(rows) - accepted:  # none of its rows is in Redis
                if isinstance(error, _NEEDS_SOMEONE) and not self._is_tireless:
                    raise
                self._no_room = str(error)
            wait = min(getattr(error, "retry_after", 1), _LONGEST_WAIT)
            self._submit_at = time.monotonic() + wait
            return accepted
        self._at_once = min(2 * self._at_once, _ROWS_PER_SUBMIT)
        return len(rows)

    def _fail_alike(self, rows: list[Pending], error: TokenqError) -> None:
        """The first of these was refused for good, and so would those be that ask for the same."""
        asks = [
            (fields.get("model"), fields.get("priority"), fields.get("tenant"), kind_in(fields))
            for fields in (from_json(row.request) for row in rows)
        ]
        code = "not_allowed" if isinstance(error, NotAllowed) else "invalid_request"
        alike = (row.number for row, ask in zip(rows, asks, strict=True) if ask == asks[0])
        self._jobs.record(dict.fromkeys(alike, Failure(code=code, message=str(error))))

    def _survey(self) -> Iterator[None]:
        """Rows start roughly in order, so look only as far as the workers have come.

        One further page in rotation finds the rest: other models' rows, and timeouts.
        """
        numbers, seen = list(self._window.rows), 0
        for page in pages(numbers):
            seen += len(page)
            if not self._look_at(page):
                break
            self._measure()
            yield
            if self._window.free() >= min(_ROWS_PER_SUBMIT, self._window.share // 2):
                self._submit_some()  # in bulk, as each costs a write to the ledger
        if seen < len(numbers):
            self._rover = self._rover + PAGE if seen <= self._rover < len(numbers) - PAGE else seen
            self._look_at(numbers[self._rover : self._rover + PAGE])

    def _look_at(self, numbers: Sequence[int]) -> bool:
        """Whether any of these rows has left the queue."""
        records = dict(zip(numbers, self._jobs.fetch(numbers, "state", "base"), strict=True))
        done = self._jobs.collect([n for n, job in records.items() if job and job.state.ended])
        gone = [number for number, record in records.items() if record is None]
        if not self._ledger.is_on_server:  # there, only a wipe or a delete takes a result
            self._losses.update(gone)
        if lost := [number for number in gone if self._losses[number] == _MOST_LOSSES]:
            self._jobs.record(dict.fromkeys(lost, _LOST))
        for number in gone:  # going back to its turn submits it again
            self._turn = min(self._turn, self._window.release(number) - 1)
        for number in done:
            self._window.release(number)
            self._submit_at = 0  # there is room now
        present = [record for record in records.values() if record]
        if done or any(record.workers not in _HELD_UP for record in present):
            self._limit.saw_progress()
        elif present:
            self._limit.saw_workers(present[0].fields["base"], present[0].workers)
        return any(not record or record.state is not State.QUEUED for record in records.values())

    def _measure(self) -> None:
        now, status, samples = time.monotonic(), self._ledger.manifest.status, self._samples
        status.note = self._limit.no_worker or self._no_room
        samples.append((now, status.done, self._jobs.tokens))
        while len(samples) > 2 and now - samples[1][0] > _RATE_SECONDS:
            samples.popleft()
        then, done, tokens = samples[0]
        status.tokens_per_second = status.seconds_left = None
        if status.done > done:
            status.tokens_per_second = (self._jobs.tokens - tokens) / (now - then)
            status.seconds_left = (status.total - status.done) * (now - then) / (status.done - done)
