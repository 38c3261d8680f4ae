"""Notifies the operator's endpoints when jobs and batches end, signed per Standard Webhooks."""

import asyncio
import random
import ssl
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256
from typing import Any

import httpx
from prometheus_client import Counter
from pydantic_core import to_json
from standardwebhooks import Webhook

from tokenq_store.redis.deliveries import Verdict, batch_queue, fetch_record, webhook_queue
from tokenq_store.redis.records import INFO_FIELDS
from tokenq_worker.jobs.deliveries import Deliverer
from tokenq_worker.logs import log
from tokenq_worker.service import Service

_AT_ONCE, _BATCHES_AT_ONCE = 16, 2
"""Requests of one worker to one endpoint."""
_SHORTEST_WAIT, _LONGEST_WAIT = 1, 3600
_GIVE_UP_AFTER = 3 * 86400

_ATTEMPTS = Counter(
    "tokenq_webhook_attempts", "Requests to webhook endpoints.", ["endpoint", "outcome"]
)


async def send_webhooks(service: Service) -> None:
    secret = service.settings.webhook_secret
    if not (service.settings.webhooks and secret):
        return
    signer = Webhook(secret.get_secret_value().strip())
    tls = await asyncio.to_thread(ssl.create_default_context)
    async with asyncio.TaskGroup() as group:
        for name in service.settings.webhooks:
            group.create_task(_Endpoint(service, name, signer, tls).run())


def retry_delay(age: float, retry_after: str) -> float:
    """Waiting as long as the job has been over doubles the wait at each try."""
    asked = float(retry_after) if retry_after.isdecimal() else 0
    return min(max(age * random.uniform(0.75, 1), asked, _SHORTEST_WAIT), _LONGEST_WAIT)


def _digest(entry: str) -> str:
    return sha256(entry.encode()).hexdigest()[:32]


async def _batch_payload(entry: str) -> bytes:
    """OpenAI's event, with the `timestamp` that a job's has."""
    batch_id, status, ended = entry.split()
    seconds = int(ended) / 1e6
    event = {"id": f"evt_{_digest(entry)}", "object": "event", "type": f"batch.{status}"}
    when = {"created_at": int(seconds), "timestamp": datetime.fromtimestamp(seconds, UTC)}
    return to_json(event | when | {"data": {"id": batch_id}})


class _Endpoint:
    def __init__(self, service: Service, name: str, signer: Webhook, tls: ssl.SSLContext) -> None:
        self._service = service
        self._name = name
        self._url = str(service.settings.webhooks[name])
        self._signer = signer
        # Without trust_env, no proxy or .netrc of the environment takes part.
        self._http = httpx.AsyncClient(
            verify=tls, trust_env=False, follow_redirects=False, timeout=None
        )

    async def run(self) -> None:
        store, settings = self._service.store, self._service.settings
        async with self._http, asyncio.TaskGroup() as group:
            for queue, payload, width in (
                (webhook_queue(self._name, self._service.model), self._payload, _AT_ONCE),
                (batch_queue(self._name), _batch_payload, _BATCHES_AT_ONCE),
            ):
                deliver = partial(self._deliver, payload)
                group.create_task(Deliverer(store, settings, queue, deliver, width).run())

    async def _deliver(self, payload: Callable[[str], Awaitable[bytes]], entry: str) -> Verdict:
        job_id, _, ended = entry.split()
        body = await payload(entry)
        try:
            response = await self._post(f"msg_{_digest(entry)}", body)
        except (httpx.HTTPError, OSError) as error:
            # Only the type: the message may quote the URL, which may hold a secret.
            reason, code, retry_after = type(error).__name__, None, ""
        else:
            if response.is_success:
                _ATTEMPTS.labels(self._name, "delivered").inc()
                return "done"
            code, retry_after = response.status_code, response.headers.get("retry-after", "")
            reason = f"HTTP {code}"
        age = time.time() - int(ended) / 1e6
        details = {"job_id": job_id, "endpoint": self._name, "reason": reason}
        if code == httpx.codes.GONE or age > _GIVE_UP_AFTER:
            _ATTEMPTS.labels(self._name, "abandoned").inc()
            log.error("gave up on a webhook", **details)
            return "done"
        delay = retry_delay(age, retry_after)
        _ATTEMPTS.labels(self._name, "retried").inc()
        log.warning("a webhook failed", **details, retry_in=round(delay))
        return delay

    async def _payload(self, entry: str) -> bytes:
        job_id, status, ended = entry.split()
        record = await self._service.store.run(fetch_record(entry, job_id, INFO_FIELDS), 0)
        data: Any = {"job_id": job_id, "status": status}
        if record and record.fields["ended"] == ended:  # else it is gone, or its id was reused
            data = record.info()
        timestamp = datetime.fromtimestamp(int(ended) / 1e6, UTC)
        return to_json({"type": f"job.{status}", "timestamp": timestamp, "data": data})

    async def _post(self, message_id: str, body: bytes) -> httpx.Response:
        """Reads the status and the headers, and never the body."""
        now = datetime.now(UTC).replace(microsecond=0)
        headers = {
            "content-type": "application/json",
            "user-agent": "tokenq",
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(message_id, now, body.decode()),
        }
        async with (
            asyncio.timeout(self._service.settings.webhook_timeout),
            self._http.stream("POST", self._url, content=body, headers=headers) as response,
        ):
            return response
