"""A kombu transport on which receiving a message is claiming a job.

The Celery list holds doorbells. On popping one, the consumer claims the best jobs that the engine
has room for, and each becomes a task whose id is the job's. The job's lease, not an
acknowledgement, guards against loss, so nothing here restores messages.
"""

import json
import time
from contextlib import suppress
from typing import Any

from kombu.transport import redis, virtual
from redis import OutOfMemoryError, RedisError

from tokenq_store.redis.address import Address
from tokenq_store.redis.claims import Claim
from tokenq_store.redis.keys import TASK_NAME
from tokenq_worker.celery.service_thread import ServiceThread


class _QoS(redis.QoS):  # type: ignore[misc]
    restore_at_shutdown = False
    append = virtual.QoS.append
    ack = virtual.QoS.ack

    def reject(self, delivery_tag: str, requeue: bool = False) -> None:
        self.ack(delivery_tag)

    def restore_visible(self, *args: Any, **kwargs: Any) -> None:
        """Leave alone the unacknowledged messages of other Celery apps on this Redis."""


class _Channel(redis.Channel):  # type: ignore[misc]
    """Reaches Redis as the rest of tokenq does, and needs no room in it."""

    QoS = _QoS
    address: Address
    _master: tuple[str, int] | None = None
    _subscribe_at = 0.0

    def follow_master(self, master: tuple[str, int] | None) -> None:
        """Make Celery reconnect after a failover: doorbells ring on the new master only."""
        before, self._master = self._master, master
        connection = self.client.connection
        if before and master != before and master != (connection.host, connection.port):
            raise ConnectionError("the Sentinels name another master")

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

    def _delete(self, *args: Any, **kwargs: Any) -> None:
        """As nothing was stored, there is nothing to remove."""

    def _has_queue(self, queue: str, **kwargs: Any) -> bool:
        return True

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
        """Celery would stop consuming to retry a heartbeat, or keep them all through an outage."""
        with suppress(RedisError):
            super()._put_fanout(*args, **kwargs)


class _ClaimingChannel(_Channel):
    thread: ServiceThread

    def _brpop_start(self, timeout: float | None = None) -> None:
        service = self.thread.service
        self.follow_master(service.store.master)
        self._in_poll = self.client.connection
        self._brpop_sent_at = time.monotonic()
        self.client.connection.send_command("BRPOP", *service.intake.lists, self.brpop_timeout)

    def _brpop_read(self, **options: Any) -> bool:
        try:
            rang = self.client.parse_response(self.client.connection, "BRPOP", **options)
        except self.connection_errors:
            self.client.connection.disconnect()
            raise
        finally:
            self._in_poll = None
        if not rang or self._closing:  # the next sweep replaces the doorbell
            raise virtual.Empty
        service = self.thread.service
        queue = service.store.keys.queue(service.model)
        for claim in self.thread.submit(service.intake.claim()).result():
            self.connection._deliver(_message(claim, queue), queue)
        return True


class Transport(redis.Transport):  # type: ignore[misc]
    Channel = _ClaimingChannel


def transport_for(thread: ServiceThread) -> str:
    """Binds the transport to this process's worker, and returns its name.

    Not the class: Celery puts this setting in its answers to Flower, which are JSON.
    """
    _ClaimingChannel.thread, _ClaimingChannel.address = thread, thread.service.store.address
    return f"{__name__}:Transport"


def _message(claim: Claim, queue: str) -> dict[str, Any]:
    return {
        "body": json.dumps([[claim.fence], {}, {}]),
        "content-type": "application/json",
        "content-encoding": "utf-8",
        "headers": {"task": TASK_NAME, "id": claim.job_id, "argsrepr": "()", "kwargsrepr": "{}"},
        "properties": {
            "delivery_tag": claim.job_id + claim.fence,
            "delivery_info": {"exchange": "", "routing_key": queue},
        },
    }
