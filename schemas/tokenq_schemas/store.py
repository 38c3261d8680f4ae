"""Runs scripts on Redis, sync and async, and rides out outages. Every script is safe to repeat."""

import asyncio
import threading
import time
from typing import Any

import redis
import redis.asyncio
from pydantic_core import to_json
from redis import exceptions

from tokenq_schemas.address import Address
from tokenq_schemas.errors import RedisFull, RedisUnavailable
from tokenq_schemas.keys import FORMAT, PRIORITY_STEPS, TASK_NAME, Keys, list_suffix
from tokenq_schemas.scripts import Call
from tokenq_schemas.settings import Settings

_REFUSALS = (exceptions.AuthenticationError, exceptions.NoPermissionError)
_OUTAGES = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,
    exceptions.MasterDownError,
)
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5


class _BaseStore:
    def __init__(self, settings: Settings, **script_settings: float) -> None:
        self.settings = settings
        self.address = Address.parse(settings.redis_url)
        self.keys = Keys(settings.prefix)
        self._has_answered = False
        self._config = to_json(
            {
                "format": str(FORMAT),
                "task": TASK_NAME,
                "db": self.address.db,
                "doorbell_suffixes": {p: list_suffix(step) for p, step in PRIORITY_STEPS.items()},
                **settings.model_dump(include={"prefix", "result_ttl", "log_ttl", "max_queued"}),
                **script_settings,
            }
        )

    def _pause(self, error: redis.RedisError, began: float, patience: float | None) -> float:
        """How long to wait before the next try. Raises if there is not to be one."""
        where = f"Redis at {self.address.label}"
        reason = " ".join(str(error).split()).rstrip(".")
        if isinstance(error, exceptions.OutOfMemoryError):
            raise RedisFull(f"{where} is full: raise its maxmemory or delete jobs") from None
        if isinstance(error, _REFUSALS):
            raise RedisUnavailable(
                f"{where} refused this client ({reason}): check the user and password in"
                " TOKENQ_REDIS_URL"
            ) from None
        if not isinstance(error, _OUTAGES):
            raise RedisUnavailable(
                f"{where} refused a command ({reason}): tokenq needs Redis 7 or later, writable"
            ) from error
        waited = time.monotonic() - began
        # A Redis that has never answered is more likely a wrong URL than an outage.
        was_there = self._has_answered or isinstance(error, exceptions.BusyLoadingError)
        if was_there and waited < (self.settings.call_patience if patience is None else patience):
            return min(max(waited, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        raise RedisUnavailable(
            f"{where} does not answer ({reason}): start it with `tokenq dev`, or set"
            " TOKENQ_REDIS_URL"
        ) from None


class Store(_BaseStore):
    def __init__(self, settings: Settings, **script_settings: float) -> None:
        super().__init__(settings, **script_settings)
        self.redis = redis.Redis.from_pool(
            self.address.pool(max_connections=settings.max_connections)
        )
        self._turns = threading.Semaphore(settings.max_connections)

    def run(self, call: Call, patience: float | None = None) -> Any:
        began = time.monotonic()
        while True:
            try:
                with self._turns:
                    reply = self._evaluate(call)
            except redis.RedisError as error:
                time.sleep(self._pause(error, began, patience))
            else:
                self._has_answered = True
                return reply

    def _evaluate(self, call: Call) -> Any:
        try:
            return self.redis.evalsha(call.script.sha, 0, self._config, *call.args)
        except exceptions.NoScriptError:
            return self.redis.eval(call.script.source, 0, self._config, *call.args)

    def close(self) -> None:
        self.redis.close()


class AsyncStore(_BaseStore):
    def __init__(self, settings: Settings, **script_settings: float) -> None:
        super().__init__(settings, **script_settings)
        self.redis = redis.asyncio.Redis.from_pool(
            self.address.async_pool(max_connections=settings.max_connections)
        )
        self.turns = asyncio.Semaphore(settings.max_connections)
        """Hold one while using `redis` directly, as its pool raises instead of waiting."""

    async def run(self, call: Call, patience: float | None = None) -> Any:
        began = time.monotonic()
        while True:
            try:
                async with self.turns:
                    reply = await self._evaluate(call)
            except redis.RedisError as error:
                await asyncio.sleep(self._pause(error, began, patience))
            else:
                self._has_answered = True
                return reply

    async def _evaluate(self, call: Call) -> Any:
        try:
            return await self.redis.evalsha(call.script.sha, 0, self._config, *call.args)
        except exceptions.NoScriptError:
            return await self.redis.eval(call.script.source, 0, self._config, *call.args)

    async def close(self) -> None:
        await self.redis.aclose()
