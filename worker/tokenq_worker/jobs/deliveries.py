"""Delivers what must follow a job's end, at least once."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from tokenq_schemas.errors import TokenqError
from tokenq_store.redis.connection import AsyncStore
from tokenq_store.redis.deliveries import Verdict, settle_and_lease
from tokenq_worker.logs import log, without_text
from tokenq_worker.settings import WorkerSettings

_SHORTEST_PAUSE = 0.01
_PAUSE_SHARE = 0.05
"""Of the time since the queue was last busy: how long it waits before it looks again."""
_PARTING_SECONDS = 3


class Deliverer:
    def __init__(
        self,
        store: AsyncStore,
        settings: WorkerSettings,
        queue: str,
        deliver: Callable[[str], Awaitable[Verdict]],
        width: int,
    ) -> None:
        """`deliver` is given an entry, and at most `width` run at once."""
        self._store = store
        self._settings = settings
        self._queue = queue
        self._deliver = deliver
        self._width = width
        self._held: dict[str, asyncio.Task[Verdict]] = {}
        self._busy_at = float("-inf")
        self._wake = asyncio.Event()
        self._parting = False

    def expect_work(self) -> None:
        """Look often for a while."""
        self._busy_at = time.monotonic()
        self._wake.set()

    async def run(self) -> None:
        """When cancelled, it delivers for the last jobs: no other worker may come for long."""
        turning = asyncio.create_task(self._keep_turning())
        try:
            await asyncio.shield(turning)  # a turn that is cut short would strand what it leased
        finally:
            self._parting = True
            self.expect_work()
            await asyncio.wait([turning], timeout=_PARTING_SECONDS)
            for task in (turning, *self._held.values()):
                task.cancel()

    async def _keep_turning(self) -> None:
        while True:
            last = self._parting
            with suppress(TokenqError):  # the heartbeat reports outages
                await self._turn()
            if last and not self._held:
                return
            await self._pause()

    async def _turn(self) -> None:
        """Report what has ended, renew the leases of the rest, and start what is due."""
        self._wake.clear()
        ended = {entry: task.result() for entry, task in self._held.items() if task.done()}
        news = dict.fromkeys(self._held, self._settings.lease) | ended
        room = self._width - len(self._held) + len(ended)
        leased = await self._store.run(settle_and_lease(self._queue, news, room), 0)
        for entry in ended:
            del self._held[entry]
        for entry in leased:
            if entry not in self._held:
                self._held[entry] = task = asyncio.create_task(self._attempt(entry))
                task.add_done_callback(lambda _: self.expect_work())

    async def _pause(self) -> None:
        pause = max((time.monotonic() - self._busy_at) * _PAUSE_SHARE, _SHORTEST_PAUSE)
        with suppress(TimeoutError):
            async with asyncio.timeout(min(pause, self._settings.tick)):
                await self._wake.wait()

    async def _attempt(self, entry: str) -> Verdict:
        try:
            return await self._deliver(entry)
        except TokenqError:
            return self._settings.tick
        except Exception as error:
            log.error("a delivery failed", queue=self._queue, entry=entry, **without_text(error))
            return self._settings.lease
