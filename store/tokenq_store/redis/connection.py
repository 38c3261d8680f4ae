"""Runs scripts on Redis, sync and async, and rides out outages. Every script is safe to repeat."""

import asyncio
import threading
import time
from contextlib import suppress
from typing import Any, TypeVar

import redis
import redis.asyncio
from pydantic_core import to_json
from redis import exceptions

from tokenq_schemas.errors import RedisFull, RedisUnavailable
from tokenq_schemas.settings import Settings
from tokenq_store.redis.address import Address
from tokenq_store.redis.cancelling import cancellable
from tokenq_store.redis.keys import Keys
from tokenq_store.redis.scripts import Call, Operation, Pause

T = TypeVar("T")

_REFUSALS = (exceptions.AuthenticationError, exceptions.NoPermissionError)
_OUTAGES = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,
    exceptions.MasterDownError,
)
_PASSING_ERRORS = ("BUSY ", "NOREPLICAS ")
DISK_FULL = "cannot write to its disk: free some space there, or see its log"
_WRONG_SERVER = (exceptions.TimeoutError, exceptions.ReadOnlyError)
"""After these the idle connections are no better, and a new one may reach another server."""
_MASTER_CHECK_SECONDS, _SENTINELS_AWAY_SECONDS = 1, 15
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5
_SHORTEST_POLL, _LONGEST_POLL = 0.001, 0.1
_LEAST_FOR_AN_ANSWER = 10


class ScriptFailed(RedisUnavailable):
    """A script stopped at an error, and would again."""


def is_disk_error(error: Exception) -> bool:
    """Redis's answer to every write, and to PING, until it can save its data again."""
    return isinstance(error, exceptions.ResponseError) and str(error).startswith("MISCONF ")


class _BaseStore:
    _pool: Any

    def __init__(self, settings: Settings, **script_settings: float) -> None:
        self.settings = settings
        self.address = Address.parse(settings.redis_url)
        self.keys = Keys(settings.prefix)
        self._master_check_at = 0.0
        self._has_answered = False
        # No health checks: a call is repeated anyway, and a full disk fails their PING.
        self._limits = {"max_connections": settings.max_connections, "health_check_interval": 0}
        self._config = to_json(
            {
                "db": self.address.db,
                **settings.model_dump(include={"prefix", "result_ttl", "log_ttl", "max_queued"}),
                **script_settings,
            }
        )

    @property
    def master(self) -> tuple[str, int] | None:
        """Where the Sentinels, if there are any, last said that the master is."""
        return self._pool.master_address if self.address.master else None

    def _should_check_master(self) -> bool:
        """A replaced master takes writes, all to be lost, until it is told some 10 s later."""
        if self.address.master is None or time.monotonic() < self._master_check_at:
            return False
        self._master_check_at = time.monotonic() + _SENTINELS_AWAY_SECONDS
        return True

    def _found_master(self) -> None:
        self._master_check_at = time.monotonic() + _MASTER_CHECK_SECONDS

    def _poll_after(self, pause: Pause) -> float:
        """Seconds to sleep. Raises once the wait has lasted too long."""
        waited, settings = time.monotonic() - pause.since, self.settings
        for_an_answer = max(settings.read_patience, _LEAST_FOR_AN_ANSWER)
        if waited >= (settings.call_patience if pause.is_outage else for_an_answer):
            raise pause.error
        return min(max(waited / 8, _SHORTEST_POLL), _LONGEST_POLL)

    def _pause(self, error: redis.RedisError, began: float, retry_for: float | None) -> float:
        """How long to wait before the next try. Raises if there is not to be one."""
        where = f"Redis at {self.address.label}"
        reason = " ".join(str(error).split()).rstrip(".")
        if isinstance(error, exceptions.OutOfMemoryError):
            raise RedisFull(f"{where} is full: raise its maxmemory or delete jobs") from None
        if isinstance(error, _REFUSALS) or _is_acl_error(reason):
            raise RedisUnavailable(
                f"{where} refused this client ({reason}): check the user and password in"
                " TOKENQ_REDIS_URL, and the user's ACL"
            ) from None
        if "cluster" in reason.lower() and isinstance(error, exceptions.ResponseError):
            raise RedisUnavailable(
                f"{where} is in cluster mode, which tokenq cannot use: give it a single Redis, or"
                " one behind Sentinel"
            ) from None
        on_disk = is_disk_error(error)
        if not (on_disk or isinstance(error, _OUTAGES) or reason.startswith(_PASSING_ERRORS)):
            raise (ScriptFailed if "user_script" in reason else RedisUnavailable)(
                f"{where} refused a command ({reason}): tokenq needs Redis 7 or later, writable"
            ) from error
        waited = time.monotonic() - began
        # A Redis that has never answered is more likely a wrong URL than an outage.
        was_there = self._has_answered or on_disk or isinstance(error, exceptions.BusyLoadingError)
        if was_there and waited < (self.settings.call_patience if retry_for is None else retry_for):
            return min(max(waited, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        if on_disk:
            raise RedisUnavailable(f"{where} {DISK_FULL}") from None
        if "max number of clients" in reason:
            raise RedisUnavailable(f"{where} has too many clients: raise its maxclients") from None
        advice = "" if was_there else ": start it with `tokenq dev`, or set TOKENQ_REDIS_URL"
        raise RedisUnavailable(f"{where} does not answer ({reason}){advice}") from None


def _is_acl_error(reason: str) -> bool:
    """Inside a script it is a plain error, in Redis 7.0's words or in later ones."""
    return reason.startswith(("The user executing the script", "ACL failure in script"))


class Store(_BaseStore):
    def __init__(self, settings: Settings, **script_settings: float) -> None:
        super().__init__(settings, **script_settings)
        self._pool = self.address.pool(**self._limits)
        self.redis = redis.Redis.from_pool(self._pool)
        self._turns = threading.Semaphore(settings.max_connections)

    def run(self, operation: Operation[T], retry_for: float | None = None) -> T:
        """In an outage each call is repeated for `retry_for` seconds, or `call_patience`."""
        reply = None
        try:
            while True:
                reply = self.call(operation.send(reply), retry_for)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    def call(self, call: Call, retry_for: float | None = None) -> Any:
        if call.pause:
            time.sleep(self._poll_after(call.pause))
        began = time.monotonic()
        while True:
            try:
                with self._turns:
                    reply = self._evaluate(call)
            except redis.RedisError as error:
                if is_disk_error(error) and (reading := call.without_writes()):
                    return self.call(reading, retry_for)
                if isinstance(error, _WRONG_SERVER):
                    self._pool.disconnect(inuse_connections=False)
                time.sleep(self._pause(error, began, retry_for))
            else:
                self._has_answered = True
                return reply

    def _evaluate(self, call: Call) -> Any:
        if self._should_check_master():
            with suppress(redis.RedisError):  # drops the connections to any other server
                self._pool.get_master_address()
                self._found_master()
        try:
            return self.redis.evalsha(call.script.sha, 0, self._config, *call.args)
        except exceptions.NoScriptError:
            return self.redis.eval(call.script.source, 0, self._config, *call.args)

    def close(self) -> None:
        self.redis.close()
        if self.address.master:
            self._pool.sentinel_manager.close()


class AsyncStore(_BaseStore):
    def __init__(self, settings: Settings, **script_settings: float) -> None:
        super().__init__(settings, **script_settings)
        self._pool = self.address.async_pool(**self._limits)
        self.redis = redis.asyncio.Redis.from_pool(self._pool)
        self.turns = asyncio.Semaphore(settings.max_connections)
        """Hold one while using `redis` directly, as its pool raises instead of waiting."""

    async def run(self, operation: Operation[T], retry_for: float | None = None) -> T:
        reply = None
        try:
            while True:
                reply = await self.call(operation.send(reply), retry_for)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    async def call(self, call: Call, retry_for: float | None = None) -> Any:
        if call.pause:
            await asyncio.sleep(self._poll_after(call.pause))
        began = time.monotonic()
        while True:
            try:
                async with self.turns:
                    reply = await cancellable(self._evaluate(call))
            except redis.RedisError as error:
                if is_disk_error(error) and (reading := call.without_writes()):
                    return await self.call(reading, retry_for)
                if isinstance(error, _WRONG_SERVER):
                    with suppress(redis.RedisError):
                        await cancellable(self._pool.disconnect(inuse_connections=False))
                await asyncio.sleep(self._pause(error, began, retry_for))
            else:
                self._has_answered = True
                return reply

    async def _evaluate(self, call: Call) -> Any:
        if self._should_check_master():
            with suppress(redis.RedisError):
                await self._pool.get_master_address()
                self._found_master()
        try:
            return await self.redis.evalsha(call.script.sha, 0, self._config, *call.args)
        except exceptions.NoScriptError:
            return await self.redis.eval(call.script.source, 0, self._config, *call.args)

    async def close(self) -> None:
        await self.redis.aclose()
        if self.address.master:
            await self._pool.sentinel_manager.aclose()
