"""A Celery app that only stores results and sends tasks. It can run none."""

from typing import Any

import redis
from celery import Celery, Task, states
from celery.app.task import Context
from celery.app.trace import build_tracer
from celery.backends.redis import RedisBackend
from celery.exceptions import BackendError, TaskRevokedError
from kombu.exceptions import OperationalError

from tokenq_store.redis.address import Address
from tokenq_store.redis.keys import TASK_NAME
from tokenq_worker.celery.broker import broker_config
from tokenq_worker.celery.plain.messages import Canvas, Headers
from tokenq_worker.settings import WorkerSettings

OUTAGES = (redis.RedisError, OperationalError, BackendError, OSError)
# Whatever a signature asks for. The reprs would put outputs in Flower and the app's logs.
_FORCED = {"serializer": "json", "argsrepr": "(...)", "kwargsrepr": "{...}"}


class _Backend(RedisBackend):  # type: ignore[misc]
    def is_joining(self, group_id: str) -> bool:
        """Whether all parts of a chord are in, and a worker is yet to send its body."""
        return self.client.get(self.get_key_for_group(group_id, ".c")) not in (None, b"done")

    def on_task_call(self, producer: Any, task_id: str) -> None:
        """Nobody here waits for the tasks that are sent, so subscribe to none."""

    def add_pending_result(self, result: Any, *args: Any, **kwargs: Any) -> Any:
        return result


class _App(Celery):  # type: ignore[misc]
    backend: Any = None

    def send_task(self, *args: Any, **options: Any) -> Any:
        return super().send_task(*args, **options | _FORCED)


class _Outcome(Task):  # type: ignore[misc]
    name = TASK_NAME
    store_eager_result = True

    def run(self, result: Any) -> Any:
        return result


class Sender:
    """Blocks. Make it on the thread that uses it."""

    def __init__(self, settings: WorkerSettings, broker: Address, backend: Address) -> None:
        config = broker_config(broker)
        self._app = app = _App("tokenq-reports", fixups=[], set_as_current=True)
        app.conf.update(
            config,
            broker_write_url=config["broker_url"],  # wins over a stray CELERY_BROKER_URL
            broker_connection_max_retries=2,
            task_default_queue=settings.celery_default_queue,
            result_expires=settings.celery_result_expires,
            result_cache_max=-1,
            # After these, the delivery is tried again later.
            result_backend_transport_options={"retry_policy": {"max_retries": 2}},
        )
        app.backend = _Backend(app=app)
        app.backend.client = redis.Redis.from_pool(backend.pool(decode_responses=False))
        # Celery calls an errback that it knows in place. With none known, each is sent by name.
        app.tasks.clear()
        _Outcome.bind(app)
        # `eager` and `propagate` make the tracer raise on an outage, not fail the task.
        self._trace = build_tracer(TASK_NAME, _Outcome(), app=app, eager=True, propagate=True)

    def conclude(self, headers: Headers, canvas: Canvas, outcome: Any) -> None:
        """Store a result or an exception, and send what follows the task."""
        backend = self._app.backend
        backend.client.ping()  # callbacks go first, and should not be sent again at every try
        if headers.group and backend.is_joining(headers.group):
            raise BackendError("the chord is held by a worker that died, until its claim runs out")
        request = {
            **headers.model_dump(exclude={"eta", "expires", "compression"}),
            **dict(canvas),
            "delivery_info": {},
        }
        if not isinstance(outcome, Exception):
            self._trace(headers.id, (outcome,), {}, request)
            return
        # As on any Celery worker, revoking calls no errbacks. Here it also ends the chain.
        revoked = isinstance(outcome, TaskRevokedError)
        try:
            raise outcome  # a chord's failure is built from the exception being handled
        except Exception:
            backend.mark_as_failure(
                headers.id,
                outcome,
                request=Context(request),
                store_result=not headers.ignore_result,
                call_errbacks=not revoked,
                state=states.REVOKED if revoked else states.FAILURE,
            )
