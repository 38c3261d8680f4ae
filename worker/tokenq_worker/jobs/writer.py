"""Writes what all jobs produced since the last write, in one script call of a bounded size.

While a write is under way, or Redis is away, deltas merge in their buffers.
"""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from tokenq_schemas.errors import TokenqError
from tokenq_store.redis import writes
from tokenq_store.redis.connection import AsyncStore, ScriptFailed
from tokenq_store.redis.scripts import Operation
from tokenq_store.redis.workers import Held
from tokenq_worker.jobs.event_buffer import EventBuffer
from tokenq_worker.logs import log

T = TypeVar("T")


class Writer:
    def __init__(self, store: AsyncStore, release: Callable[[tuple[str, str]], None]) -> None:
        """`release` gets the id and fence of each job that this worker is done with."""
        self._store = store
        self._release = release
        self._ready: dict[EventBuffer, None] = {}  # ordered, so that jobs end in the order they did
        self._has_work = asyncio.Event()

    def notify(self, buffer: EventBuffer) -> None:
        if not self._ready:
            self._has_work.set()
        self._ready[buffer] = None

    async def run(self) -> None:
        while await self._has_work.wait():
            self._has_work.clear()
            write = writes.Write()
            buffers = self._collect(write)
            over = (
                {b.key for b in buffers if b.ending and b.all_collected} if write.notes else set()
            )
            try:
                refused = await self._insist(partial(writes.write, write))
            except ScriptFailed:
                refused = {}
                for buffer in buffers:
                    refused |= await self._write_alone(buffer.key, write.only(buffer.key))
            for buffer in buffers if refused else ():
                if (log_length := refused.pop(buffer.key, -1)) is None:
                    over.add(buffer.key)
                elif log_length >= 0:
                    log.warning("Redis lost events; sending them again", job_id=buffer.key[0])
                    buffer.rewind(log_length)
                    over.discard(buffer.key)
            for key in over:
                self._release(key)

    def _collect(self, write: writes.Write) -> list[EventBuffer]:
        ready, self._ready = list(self._ready), {}
        for count, buffer in enumerate(ready):
            if write.room <= 0:  # those that are left go before the one that used it up
                self._ready = dict.fromkeys(ready[count:]) | self._ready
                self._has_work.set()
                return ready[:count]
            buffer.collect(write)
        return ready

    async def _write_alone(self, held: Held, write: writes.Write) -> dict[Held, int | None]:
        """Finds out whether this job is why the shared write failed, and if so fails it."""
        try:
            return await self._insist(partial(writes.write, write))
        except ScriptFailed as error:
            log.error("job failed", job_id=held[0], code="storage_error", reason=str(error))
        with suppress(ScriptFailed):  # then it is left to its lease
            await self._insist(partial(writes.abandon, held, "Redis could not store its events"))
        return {held: None}

    async def _insist(self, operation: Callable[[], Operation[T]]) -> T:
        """Outlasts whatever is wrong with Redis as a whole."""
        problem = ""
        while True:
            try:
                return await self._store.run(operation(), retry_for=math.inf)
            except ScriptFailed:
                raise
            except TokenqError as error:
                if problem != (problem := str(error)):
                    log.error("cannot write to Redis; trying again", reason=problem)
                await asyncio.sleep(1)
