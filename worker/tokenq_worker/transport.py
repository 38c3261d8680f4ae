"""A kombu transport on which receiving a message is claiming a job.

The Celery list holds doorbells. On popping one, the consumer claims the best jobs that the engine
has room for, and each becomes a task whose id is the job's. The job's lease, not an
acknowledgement, guards against loss, so nothing here restores messages.
"""

import json
import time
from typing import Any

from kombu.transport import redis, virtual

from tokenq_schemas.keys import TASK_NAME
from tokenq_worker.claims import Claim
from tokenq_worker.service_thread import ServiceThread


class _QoS(redis.QoS):  # type: ignore[misc]
    restore_at_shutdown = False
    append = virtual.QoS.append
    ack = virtual.QoS.ack

    def reject(self, delivery_tag: str, requeue: bool = False) -> None:
        self.ack(delivery_tag)

    def restore_visible(self, *args: Any, **kwargs: Any) -> None:
        """Leave alone the unacknowledged messages of other Celery apps on this Redis."""


def transport_for(thread: ServiceThread) -> type:
    service = thread.service
    queue = service.store.keys.queue(service.model)
    stock = redis.SentinelTransport if service.store.address.master else redis.Transport

    class Channel(stock.Channel):  # type: ignore[misc,name-defined]
        QoS = _QoS

        def _brpop_start(self, timeout: float | None = None) -> None:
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
            if not rang:
                raise virtual.Empty
            for claim in thread.submit(service.intake.claim()).result():
                self.connection._deliver(_message(claim, queue), queue)
            return True

    return type("Transport", (stock,), {"Channel": Channel})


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
