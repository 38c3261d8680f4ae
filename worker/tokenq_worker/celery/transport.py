"""kombu's Redis transport for remote control and heartbeats alone. The intake takes the jobs."""

import time
from contextlib import suppress
from typing import Any

from kombu.transport import redis
from redis import OutOfMemoryError, RedisError

from tokenq_store.redis.address import Address


class _Channel(redis.Channel):  # type: ignore[misc]
    """Reaches Redis as the rest of tokenq does, and needs no room in it."""

    address: Address
    _subscribe_at = 0.0

    @property
    def active_queues(self) -> list[str]:
        """None to pop from, though the worker lists its model's queue as its own."""
        return []

    def _get_pool(self, asynchronous: bool = False) -> Any:
        self.keyprefix_fanout = redis.Channel.keyprefix_fanout.format(db=self.address.db)
        pool: Any = self.address.pool(
            decode_responses=False, health_check_interval=self.health_check_interval
        )
        channel = self

        class Polled(pool.connection_class):  # type: ignore[misc]
            def disconnect(self, *args: Any, **kwargs: Any) -> None:
                super().disconnect(*args, **kwargs)
                if channel._registered:
                    channel._on_connection_disconnect(self)

        if asynchronous:
            pool.connection_class = Polled
        return pool

    def _queue_bind(self, exchange: str, routing_key: str, pattern: str, queue: str) -> None:
        """Nobody looks up a worker's bindings. Storing them would fail on a full Redis."""
        if self.typeof(exchange).type == "fanout":
            self._fanout_queues[queue] = exchange, routing_key.replace("#", "*")

    def _new_queue(self, *args: Any, **kwargs: Any) -> None:
        """Would start the upkeep of stored bindings."""

    def _size(self, queue: str) -> int:
        """Asked at each declaration, and never used."""
        return 0

    def _subscribe(self) -> None:
        if time.monotonic() >= self._subscribe_at:
            super()._subscribe()

    def _receive_one(self, subscriber: Any) -> Any:
        try:
            return super()._receive_one(subscriber)
        except OutOfMemoryError:  # a full Redis 8 refuses subscriptions; remote control can wait
            self._in_listen, self._subscribe_at = None, time.monotonic() + 1
            return None

    def _put_fanout(self, *args: Any, **kwargs: Any) -> None:
        """Celery would stop answering to retry a heartbeat, or keep them all through an outage."""
        with suppress(RedisError):
            super()._put_fanout(*args, **kwargs)


class Transport(redis.Transport):  # type: ignore[misc]
    Channel = _Channel


def transport_for(address: Address) -> str:
    """Binds the transport to this process's Redis, and returns its name.

    Not the class: Celery puts this setting in its answers to Flower, which are JSON.
    """
    _Channel.address = address
    return f"{__name__}:Transport"
