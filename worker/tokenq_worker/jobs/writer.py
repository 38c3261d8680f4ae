"""Writes what all jobs produced since the last write, in one script call.

There is no timer: while a write is under way, or Redis is away, deltas merge in their buffers.
"""

import asyncio
import math
from collections.abc import Callable

from tokenq_schemas.errors import TokenqError
from tokenq_store.redis import writes
from tokenq_store.redis.connection import AsyncStore
from tokenq_store.redis.workers import Held
from tokenq_worker.jobs.event_buffer import EventBuffer
from tokenq_worker.logs import log

_BYTES_PER_WRITE = 64 * 1024 * 1024  # Redis refuses an argument of 512 MiB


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
            over = {buffer.key for buffer in buffers if buffer.ending} if write.notes else set()
            refused = await self._write(write)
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
        size = 0
        for count, buffer in enumerate(ready):
            if size > _BYTES_PER_WRITE:
                for waiting in ready[count:]:
                    self.notify(waiting)
                return ready[:count]
            buffer.collect(write)
            size += buffer.size  # its whole output goes with its ending
        return ready

    async def _write(self, write: writes.Write) -> dict[Held, int | None]:
        problem = ""
        while True:
            try:
                return await self._store.run(writes.write(write), retry_for=math.inf)
            except TokenqError as error:
                if problem != (problem := str(error)):
                    log.error("cannot write to Redis; trying again", reason=problem)
                await asyncio.sleep(1)
