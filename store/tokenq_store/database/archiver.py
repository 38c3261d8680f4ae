"""The archiver's process: threads copy, answer and run batches; the main one says how they are."""

import logging
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Protocol

from tokenq_schemas.errors import ArchiveUnavailable, RedisFull, RedisUnavailable, TokenqError
from tokenq_store.database.answering import answer_some
from tokenq_store.database.connection import Database
from tokenq_store.database.copying import Copier
from tokenq_store.database.settings import ArchiverSettings
from tokenq_store.redis import archiving
from tokenq_store.redis.connection import Store
from tokenq_store.redis.waking import Waker

log = logging.getLogger("tokenq.archiver")

_BEAT, _LIFE = 0.5, 5.0  # seconds between reports, and for which each holds
_IDLE, _AFTER_ERROR, _TO_STOP = 0.05, 0.25, 5.0
_PASSING = ArchiveUnavailable, RedisUnavailable, RedisFull


class Duty(Protocol):
    """Further work for an archiver, which gets a thread."""

    def step(self) -> float:
        """Returns the seconds until the next."""

    def close(self) -> None: ...


MakeDuty = Callable[[ArchiverSettings, Database], Duty]


def serve(settings: ArchiverSettings, batches: MakeDuty, *, replace: bool = False) -> None:
    """Runs until SIGTERM or SIGINT. `replace` makes its database the fleet's, whatever that was."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    sys.setswitchinterval(0.0005)  # so that copying does not hold up an answer
    archiver = Archiver(settings, batches)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: archiver.stop())
    archiver.run(replace)


def described(error: Exception) -> str:
    """Without its message, which may quote a job."""
    where = traceback.extract_tb(error.__traceback__)[-1]
    return f"it met {type(error).__name__} at {where.filename}:{where.lineno}"


class Archiver:
    def __init__(self, settings: ArchiverSettings, batches: MakeDuty) -> None:
        self._settings = settings
        self._name = f"{socket.gethostname()}:{os.getpid()}"
        self._database = Database(settings)
        self._batches = batches(settings, self._database)
        # Each loop tries again by itself, and notices in between that it is to stop.
        self._store = Store(settings.model_copy(update={"call_patience": 0}))
        self._archive_id: str | None = None
        self._stopping = threading.Event()
        self._problems: dict[str, str] = {}
        self._fatal: TokenqError | None = None

    def stop(self) -> None:
        # Not in the signal handler itself, which may interrupt the holder of the event's lock.
        threading.Thread(target=self._stopping.set).start()

    def run(self, replace: bool) -> None:
        with closing(self._store), closing(self._database):
            while not (self._archive_id or self._stopping.is_set()):
                self._try("start", lambda: self._open(replace))
            if self._archive_id:
                self._work(self._archive_id)
            with suppress(*_PASSING):
                self._store.run(archiving.beat(self._name, 0))
        if self._fatal:
            raise self._fatal

    def _open(self, replace: bool) -> None:
        problem = self._problems.get("start", "it is starting")
        fleets = self._store.run(archiving.beat(self._name, _LIFE, problem=problem))
        archive_id = self._database.open(None if replace else fleets)
        self._beat(archive_id, "it is starting", replace)
        self._archive_id = archive_id
        log.info("archiving %s in %s", self._store.address.label, self._database.backend.label)

    def _work(self, archive_id: str) -> None:
        copier, waker = Copier(self._store, self._database, archive_id), Waker(self._store)

        def copy() -> None:
            if not copier.step():
                self._stopping.wait(_IDLE)

        def answer() -> None:
            waker.wait(_AFTER_ERROR)
            while answer_some(self._store, self._database, archive_id):
                pass

        def run_batches() -> None:
            self._stopping.wait(self._batches.step())

        def report() -> None:
            problem = next(iter(self._problems.copy().values()), "")
            self._beat(archive_id, problem)
            self._stopping.wait(_BEAT)

        waker.wait(0)
        self._try("copy", copier.restore_tenants)  # first, as their submits wait for it
        threads = [
            threading.Thread(
                target=self._repeat, args=(step.__name__.replace("_", " "), step), daemon=True
            )
            for step in (copy, answer, run_batches)
        ]
        for thread in threads:
            thread.start()
        self._repeat("report", report)
        for thread in threads:  # one that hangs on the database loses nothing by being left
            thread.join(_TO_STOP)
        self._batches.close()

    def _beat(self, archive_id: str, problem: str, replace: bool = False) -> None:
        beat = archiving.beat(
            self._name,
            _LIFE,
            problem=problem,
            archive_id=archive_id,
            keep_requests=self._settings.keep_requests,
            replace=replace,
        )
        if self._store.run(beat) != archive_id:
            raise self._database.wrong()

    def _repeat(self, task: str, step: Callable[[], None]) -> None:
        while not self._stopping.is_set():
            self._try(task, step)

    def _try(self, task: str, step: Callable[[], None]) -> None:
        """Outlasts outages, and logs when one begins and ends."""
        try:
            step()
        except _PASSING as error:
            self._note(task, str(error))
        except TokenqError as error:
            self._fatal = error
            self._stopping.set()
        except Exception as error:
            self._note(task, described(error))
        else:
            if self._problems.pop(task, None):
                log.info("can %s again", task)

    def _note(self, task: str, problem: str) -> None:
        if self._problems.get(task) != problem:
            log.warning("cannot %s: %s", task, problem)
        self._problems[task] = problem
        self._stopping.wait(_AFTER_ERROR)
