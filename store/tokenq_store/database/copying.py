"""Keeps the database in line with Redis: copies what has ended, and removes what is due."""

import time
from secrets import token_hex

from tokenq_store.database import erasing, jobs, tenants, turns, usage
from tokenq_store.database.backends import padding
from tokenq_store.database.connection import Database
from tokenq_store.redis import archive, archiving, archiving_tenants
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
        left = self._store.run(archive.backlog())
        if left and left.lacks_tenants:
            self.restore_tenants()
        has_work = chores_due or (left and left.has_work)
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

    def restore_tenants(self) -> None:
        run = self._store.run
        with self._database.writing() as connection:  # with the lock, for the same reason
            if (today := run(archiving_tenants.begin_restoring(self._archive_id))) is None:
                return
            for spent in usage.spent(connection, today):
                run(archiving_tenants.restore_spent(today, spent))
            for rows in tenants.everyone(connection):
                run(archiving_tenants.restore_tenants(rows))
            run(archiving_tenants.end_restoring())

    def _take_turn(self, prune: bool) -> bool:
        with self._database.writing() as connection:
            turn = self._store.run(archiving.take(self._archive_id, self._turn_name), retry_for=0)
            if turn is None:
                return False
            expired = jobs.expired(connection, turn.now, AT_ONCE) if prune else []
            # A job that is copied again replaces its row.
            removed = jobs.remove(connection, [*turn.deletes, *expired, *(j.id for j in turn.jobs)])
            jobs.add(connection, turn.jobs, pad := padding(connection))
            turns.add(connection, turn.jobs, pad)
            has_pruned = prune and usage.prune(connection, turn.day)
            spent = usage.store(connection, turn)
            changes, is_erased = self._store.run(archiving_tenants.take(), retry_for=0), False
            tenants.store(connection, changes.tenants)
            if changes.to_erase:
                erased, is_erased = erasing.erase_some(connection, *changes.to_erase)
                removed += erased
            removed_turns = has_turns_left = False
            if removed or is_erased or prune:
                removed_turns, has_turns_left = turns.release(connection, [r.id for r in removed])
        if removed or removed_turns or is_erased or self._has_traces:
            self._has_traces = True  # also if scrubbing raises
            self._has_traces = not self._database.scrub()
        self._store.run(archiving.release(turn, removed))
        self._store.run(archiving_tenants.release_usage(turn, spent))
        self._store.run(archiving_tenants.release(changes, is_erased and not has_turns_left))
        if has_more := bool(expired or has_pruned or changes.has_more or has_turns_left):
            self._chores_at = 0
        has_large_jobs = sum(job.size + len(job.turns or "") for job in turn.jobs) > 1024 * 1024
        is_full = max(len(turn.deletes), len(turn.taken), len(turn.usage)) >= AT_ONCE
        return has_more or has_large_jobs or is_full
