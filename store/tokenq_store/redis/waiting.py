"""Blocking waits for work. A list keeps a wake-up until someone takes it, and needs no room."""

import asyncio
from typing import Self

import redis.asyncio

from tokenq_store.redis.cancelling import cancellable
from tokenq_store.redis.connection import AsyncStore


class Waiter:
    """Has a connection of its own, for one wait at a time. Use it with `async with`.

    A wait ends after `seconds` at the latest, also in an outage, and returns whether there is work.
    """

    def __init__(self, store: AsyncStore, seconds: float) -> None:
        self._store = store
        self._seconds = seconds
        self._master = store.master
        self._pool = store.address.async_pool(health_check_interval=0, decode_responses=False)
        self._pool.connection_kwargs["socket_timeout"] += seconds
        self._redis = redis.asyncio.Redis.from_pool(self._pool)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._redis.aclose()

    async def for_jobs(self, worker: str) -> bool:
        """For a script to wake this worker, which it does when it has work for it."""
        return await self._block("BRPOP", self._store.keys.wake(worker))

    async def for_tasks(self, model: str) -> bool:
        """For a plain Celery message of the default priority, which stays where it is."""
        queue = self._store.keys.queue(model)
        return await self._block("BLMOVE", queue, queue, "RIGHT", "RIGHT")

    async def _block(self, *command: str) -> bool:
        try:
            if self._master != self._store.master:  # a replaced master answers for a while yet
                self._master = self._store.master
                await self._pool.disconnect()
            return (
                await cancellable(self._redis.execute_command(*command, self._seconds)) is not None
            )
        except redis.RedisError:  # the heartbeat reports outages
            await asyncio.sleep(self._seconds / 4)
            return False
