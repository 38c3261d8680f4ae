"""What follows a batch's end: its webhook, and in time the removal of it and of its files."""

import time
from contextlib import suppress

from tokenq.client import Client
from tokenq_schemas.errors import RedisUnavailable
from tokenq_store.database.batches import Batches, StoredBatch
from tokenq_store.database.connection import Database
from tokenq_store.redis.deliveries import notify_of_batch

_AT_ONCE = 100
_LONGEST_WAIT, _ABANDONED = 60, 7 * 86400


class Chores:
    def __init__(self, database: Database, client: Client) -> None:
        self._database, self._client = database, client
        self._has_traces = False

    def step(self) -> bool:
        """Returns whether there may be more to do at once."""
        with self._database.reading() as connection:
            batches = Batches(connection)
            to_notify = batches.to_notify(_AT_ONCE)
            has_due = bool(batches.files.next_due() or batches.due(1))
        if to_notify:
            with suppress(RedisUnavailable):
                self._notify(to_notify)
        if has_due:
            self._has_traces = True
            with self._database.writing() as connection:
                batches = Batches(connection)
                batches.purge(batches.due(_AT_ONCE))
                if file_id := batches.files.next_due():
                    batches.files.purge(file_id)
        if self._has_traces:
            self._has_traces = not self._database.scrub()
        return has_due

    def _notify(self, due: list[StoredBatch]) -> None:
        again = [self._next_look(batch) for batch in due]
        with self._database.writing() as connection:
            for batch, when in zip(due, again, strict=True):
                Batches(connection).notify_at(batch, when)

    def _next_look(self, batch: StoredBatch) -> float | None:
        shown, age = batch.shown, time.time() - batch.ended / 1e6
        notify = notify_of_batch(batch.request.webhook or "", shown.id, shown.status, batch.ended)
        if age > _ABANDONED or self._client.run(notify):
            return None
        return time.time() + min(max(age / 4, 0.5), _LONGEST_WAIT)
