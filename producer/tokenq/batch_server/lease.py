"""A runner's hold on a batch. Each of its writes checks that it still has it."""

import threading
from collections.abc import Callable
from secrets import token_hex
from typing import TypeVar

from tokenq_schemas.errors import ArchiveUnavailable
from tokenq_store.database.batches import Batches, StoredBatch
from tokenq_store.database.connection import Database

T = TypeVar("T")

_AFTER_ERROR = 0.25
_one_writer = threading.Lock()
"""So that however many batches run, the archiver's other writers compete with one."""


class Released(Exception):
    """The batch is no longer this runner's, or its archiver is stopping."""


class Lease:
    def __init__(self, database: Database, batch_id: str) -> None:
        self.database, self.batch_id = database, batch_id
        self.runner = token_hex(8)
        self.ended = threading.Event()

    def pause(self, seconds: float = 0) -> None:
        if self.ended.wait(seconds):
            raise Released

    def write(self, change: Callable[[Batches, StoredBatch], T]) -> T:
        """Outlasts an outage of the database, so `change` must be safe to repeat."""
        while True:
            try:
                with _one_writer, self.database.writing() as connection:
                    batches = Batches(connection)
                    if (batch := batches.held(self.batch_id, self.runner)) is None:
                        raise Released
                    return change(batches, batch)
            except ArchiveUnavailable:
                self.pause(_AFTER_ERROR)

    def note(self, note: str | None) -> None:
        """Tell the batch's owner what it waits for."""

        def change(batches: Batches, batch: StoredBatch) -> None:
            if batch.shown.progress.note != note:
                batch.shown.progress.note = note
                batches.save(batch)

        self.write(change)
