"""Keeps the database in line with Redis: copies what has ended, and removes what is due."""

import time
from secrets import token_hex

from tokenq_store.database import jobs
from tokenq_store.database.backends import padding
from tokenq_store.database.connection import Database
from tokenq_store.redis import archive, archiving
from tokenq_store.redis.archiving import AT_ONCE, Upkeep
from tokenq_store.redis.connection import Store

_CHORES_EVERY = 1.0  # seconds


class Copier:
    def __init__(self, store: Store, database: Database, archive_id: str) -> None:
        self._store, self._database, self._archive_id = store, database, archive_id
        self._turn_name = token_hex(8)
        self._chores_at = 0.0
        self._upkeep = Upkeep(goes_on=False)
        self._has_traces = True  # the archiver before may have died before it scrubbed

    def step(self) -> bool:
        """Returns whether there is more to do at once."""
        chores_due = time.monotonic() >= self._chores_at
        if chores_due:
            self._chores_at = time.monotonic() + _CHORES_EVERY
        if chores_due or self._is_keeping_up:
            self._keep_up()
        status = self._store.run(archive.status())
        has_work = chores_due or (status and (status.waiting or status.deletes))
        return bool(has_work and self._take_turn(prune=chores_due)) or self._is_keeping_up

    @property
    def _is_keeping_up(self) -> bool:
        return bool(self._upkeep.goes_on) or self._upkeep.names_after is not None

    def _keep_up(self) -> None:
        if (after := self._upkeep.names_after) is None:
            self._upkeep = self._store.run(archiving.upkeep(self._archive_id, None, []))
            return
        # With the lock, so as not to miss a job that another archiver took just before a wipe.
        with self._database.writing() as connection:
            rows = jobs.names_after(connection, after, AT_ONCE)
            self._upkeep = self._store.run(archiving.upkeep(self._archive_id, after, rows))

    def _take_turn(self, prune: bool) -> bool:
        with self._database.writing() as connection:
            turn = self._store.run(archiving.take(self._archive_id, self._turn_name), retry_for=0)
            if turn is None:
                return False
            expired = jobs.expired(connection, turn.now, AT_ONCE) if prune else []
            # A job that is copied again replaces its row.
            removed = jobs.remove(connection, [*turn.deletes, *expired, *(j.id for j in turn.jobs)])
            jobs.add(connection, turn.jobs, padding(connection))
        if removed or self._has_traces:
            self._has_traces = True  # also if scrubbing raises
            self._has_traces = not self._database.scrub()
        self._store.run(archiving.release(turn, removed))
        if expired:
            self._chores_at = 0
        has_large_jobs = sum(job.size for job in turn.jobs) > 1024 * 1024
        return bool(expired) or has_large_jobs or AT_ONCE in (len(turn.deletes), len(turn.taken))
