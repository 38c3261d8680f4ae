"""One pub/sub connection for all the readers of a client.

Pub/sub only makes delivery prompt. Whenever a message may have been missed, the subscriber pokes
the reader, which then asks the log.
"""

import asyncio
import os
import threading
from contextlib import suppress
from functools import cache
from typing import Any

from redis import RedisError
from redis.asyncio.connection import AbstractConnection

from tokenq_schemas.errors import TokenqError
from tokenq_store.redis.address import Address
from tokenq_store.redis.cancelling import cancellable
from tokenq_store.redis.connection import is_disk_error
from tokenq_store.redis.subscription import Subscription

_TICK = 5.0
"""Seconds between checks of the connection, and between pokes of readers that hear nothing."""
_RECONNECT_PAUSE = 0.2


class Subscriber:
    """Use it from one event loop. It is connected only while it has readers."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._subscriptions: dict[str, set[Subscription]] = {}
        self._subscribed: set[str] = set()
        self._changed: set[str] = set()
        self._has_changes = asyncio.Event()
        self._answered = False
        self._closed = False
        self._task: asyncio.Task[None] | None = None

    def add(self, subscription: Subscription) -> None:
        self._subscriptions.setdefault(subscription.channel, set()).add(subscription)
        if subscription.channel in self._subscribed:
            subscription.poke()  # no confirmation will come to do it
        self._note_change(subscription.channel)
        if self._closed:
            subscription.wake()
        elif self._task is None or self._task.done():
            self._task = asyncio.get_running_loop().create_task(self._run())

    def remove(self, subscription: Subscription) -> None:
        subscriptions = self._subscriptions[subscription.channel]
        subscriptions.remove(subscription)
        if not subscriptions:
            del self._subscriptions[subscription.channel]
            self._note_change(subscription.channel)

    def check_open(self) -> None:
        """For a reader that is about to wait, as nobody would wake it. Safe from any thread."""
        if self._closed:
            raise TokenqError("the client was closed while this job was being read")

    async def close(self) -> None:
        self._closed = True
        for subscription in self._everyone():
            subscription.wake()
        if self._task and self._task.cancel():
            await asyncio.wait([self._task])

    def _note_change(self, channel: str) -> None:
        self._changed.add(channel)
        self._has_changes.set()

    def _everyone(self) -> list[Subscription]:
        return [
            subscription
            for subscriptions in self._subscriptions.values()
            for subscription in subscriptions
        ]

    async def _run(self) -> None:
        while self._subscriptions and not self._closed:
            pool: Any = self._address.async_pool(socket_timeout=None, health_check_interval=0)
            connection = pool.make_connection()
            try:
                await self._serve(connection)
            except* (RedisError, OSError):
                for subscription in self._everyone():
                    subscription.poke()
                await asyncio.sleep(_RECONNECT_PAUSE)
            finally:
                self._subscribed.clear()
                self._changed.clear()
                with suppress(RedisError):
                    await connection.disconnect(nowait=True)
                    if self._address.master:
                        await pool.sentinel_manager.aclose()

    async def _serve(self, connection: AbstractConnection) -> None:
        async with asyncio.timeout(_TICK):
            await cancellable(connection.connect())
        self._changed = set(self._subscriptions)
        self._has_changes.set()
        async with asyncio.TaskGroup() as group:
            receiver = group.create_task(self._receive(connection))
            sender = group.create_task(self._send_changes(connection))
            await self._watch(connection)
            receiver.cancel()
            sender.cancel()

    async def _receive(self, connection: AbstractConnection) -> None:
        while True:
            try:
                reply = await connection.read_response()
            except RedisError as error:
                if not is_disk_error(error):
                    raise
                reply = ["pong"]
            self._answered = True
            if reply[0] == "message":
                for subscription in self._subscriptions.get(reply[1], ()):
                    subscription.put(reply[2])
            elif reply[0] == "subscribe":
                for subscription in self._subscriptions.get(reply[1], ()):
                    subscription.poke()

    async def _send_changes(self, connection: AbstractConnection) -> None:
        while await self._has_changes.wait():
            self._has_changes.clear()
            changed, self._changed = self._changed, set()
            wanted = {channel for channel in changed if channel in self._subscriptions}
            new, old = wanted - self._subscribed, (changed - wanted) & self._subscribed
            self._subscribed |= new
            self._subscribed -= old
            if new:
                await cancellable(connection.send_command("SUBSCRIBE", *new))
            if old:
                await cancellable(connection.send_command("UNSUBSCRIBE", *old))

    async def _watch(self, connection: AbstractConnection) -> None:
        """Returns when the readers are gone, and raises when Redis is."""
        while self._subscriptions:
            self._answered = False
            await cancellable(connection.send_command("PING"))
            await asyncio.sleep(_TICK)
            if not self._answered:
                raise TimeoutError
            if self._address.master:
                await cancellable(_check_master(connection))
            for subscription in self._everyone():
                if not subscription.heard:
                    subscription.poke()
                subscription.heard = False


async def _check_master(connection: Any) -> None:
    """A replaced master goes on answering, with no events, until the Sentinels tell it."""
    with suppress(RedisError):
        if await connection.connection_pool.get_master_address() != (
            connection.host,
            connection.port,
        ):
            raise ConnectionError("the Sentinels name another master")


_STARTING = threading.Lock()


def background_loop() -> asyncio.AbstractEventLoop:
    """The loop on which the subscribers of this process's sync clients run."""
    with _STARTING:
        return _start_loop()


@cache
def _start_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="tokenq-subscriber", daemon=True).start()
    return loop


os.register_at_fork(after_in_child=_start_loop.cache_clear)
os.register_at_fork(
    before=_STARTING.acquire, after_in_parent=_STARTING.release, after_in_child=_STARTING.release
)
