"""Finds the batches that need a runner, gives each a thread, and keeps their leases."""

import logging
import threading
import time
from collections import Counter
from contextlib import suppress
from weakref import WeakValueDictionary

from tokenq.batch.window import Room
from tokenq.batch_server import scratch
from tokenq.batch_server.chores import Chores
from tokenq.batch_server.lease import Lease, Released
from tokenq.batch_server.runner import Runner
from tokenq.client import Client
from tokenq_schemas.errors import TokenqError
from tokenq_schemas.openai.batches import MOST_SECONDS
from tokenq_schemas.settings import Settings
from tokenq_store.database.archiver import described
from tokenq_store.database.batches import Active, Batches
from tokenq_store.database.connection import Database
from tokenq_store.database.settings import ArchiverSettings

log = logging.getLogger("tokenq.archiver")

USUAL_RUNNERS, MOST_RUNNERS = 32, 256
"""Beyond the first number, only a tenant's first batch starts, and any that has to end."""
MOST_ROWS = 40_000
"""What the batches of one archiver may have in Redis together."""
_READERS, _READERS_OF_TENANT = 4, 2
_LOOK_EVERY, _SWEEP_EVERY, _TO_STOP = 0.1, 5, 3


class BatchService:
    def __init__(self, settings: ArchiverSettings, database: Database) -> None:
        self._settings, self._database = settings, database
        self._root = settings.data_dir.expanduser().absolute() / "batches"
        self._chores = Chores(database, self._connect(None))
        self._runners: dict[str, tuple[Runner, threading.Thread]] = {}
        self._readers = threading.Semaphore(_READERS)
        self._readers_of: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
        self._room = Room(MOST_ROWS, MOST_RUNNERS)
        self._renew_at = self._sweep_at = 0.0

    def step(self) -> float:
        began, cpu = time.monotonic(), time.thread_time()
        for batch_id in [
            key for key, (_, thread) in self._runners.items() if not thread.is_alive()
        ]:
            self._runners.pop(batch_id)[0].window.close()
        if self._runners and began >= self._renew_at:
            self._renew(self._settings.batch_lease)
            self._renew_at = began + self._settings.batch_lease / 5
        with self._database.reading() as connection:
            active = {batch.id: batch for batch in Batches(connection).active()}
        for batch_id, (runner, _) in self._runners.items():
            if (batch := active.get(batch_id)) is None or batch.runner != runner.lease.runner:
                runner.lease.ended.set()
            elif batch.status == "cancelling":
                runner.is_cancelled = True
        self._start_some([batch for batch in active.values() if batch.id not in self._runners])
        if began >= self._sweep_at:
            scratch.sweep(self._root)
            self._sweep_at = began + _SWEEP_EVERY
        if self._chores.step():
            return _LOOK_EVERY / 5
        return min(
            max(_LOOK_EVERY, 10 * (time.thread_time() - cpu)), self._settings.batch_lease / 5
        )

    def close(self) -> None:
        """Leaves the batches to another archiver, with their rows still running."""
        deadline = time.monotonic() + _TO_STOP
        for runner, _ in self._runners.values():
            runner.lease.ended.set()
        for _, thread in self._runners.values():
            thread.join(max(deadline - time.monotonic(), 0))
        if self._runners:
            with suppress(TokenqError):
                self._renew(0)

    def _renew(self, seconds: float) -> None:
        with self._database.writing() as connection:
            runners = [runner.lease.runner for runner, _ in self._runners.values()]
            Batches(connection).renew(runners, seconds)

    def _start_some(self, others: list[Active]) -> None:
        """Those of the tenants that have the fewest running go first."""
        now, ranked = time.time(), []
        running = Counter(runner.tenant for runner, _ in self._runners.values())
        for batch in others:
            if batch.lease <= now:
                has_to_end = batch.status == "cancelling" or batch.deadline <= now
                ranked.append((0 if has_to_end else running[batch.tenant], batch))
                running[batch.tenant] += not has_to_end
        try:
            for ahead, batch in sorted(ranked)[:USUAL_RUNNERS]:
                if len(self._runners) >= (USUAL_RUNNERS if ahead else MOST_RUNNERS):
                    break
                self._take(batch.id)
        finally:  # only now, as the room must count the rows of all before any submits more
            for _, thread in self._runners.values():
                if thread.ident is None:
                    thread.start()

    def _take(self, batch_id: str) -> None:
        lease = Lease(self._database, batch_id)
        with self._database.writing() as connection:
            batch = Batches(connection).take(batch_id, lease.runner, self._settings.batch_lease)
        if batch:
            runner = Runner(lease, batch, self._connect, self._room)
            own = self._readers_of.setdefault(batch.tenant, threading.Semaphore(_READERS_OF_TENANT))
            thread = threading.Thread(target=self._run, args=(runner, own), daemon=True)
            self._runners[batch_id] = runner, thread

    def _run(self, runner: Runner, readers_of_tenant: threading.Semaphore) -> None:
        """After a fault its lease runs out, and the batch is taken up anew."""
        with suppress(Released):
            try:
                runner.run(self._root, [readers_of_tenant, self._readers])
            except Released:
                raise
            except Exception as error:
                why = str(error) if isinstance(error, OSError | TokenqError) else described(error)
                log.warning("cannot run batch %s: %s", runner.lease.batch_id, why)
                runner.lease.note("the archiver cannot run it, and keeps trying: see its log")

    def _connect(self, model: str | None) -> Client:
        shared = self._settings.model_dump(include=set(Settings.model_fields), exclude_unset=True)
        # A result waits in Redis for as long as its batch might.
        own = {"worker_patience": "forever", "call_patience": 1, "result_ttl": MOST_SECONDS}
        shared |= own | ({"model": model} if model else {})
        return Client(**shared)
