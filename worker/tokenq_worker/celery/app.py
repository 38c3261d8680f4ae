"""The Celery app: one task, the bootstep that holds the engine, and revoking."""

import os
import threading
from concurrent.futures import Future
from typing import Any

from celery import Celery, bootsteps
from celery.exceptions import WorkerShutdown
from celery.worker import control, state
from celery.worker.consumer import Consumer
from kombu.utils.functional import maybe_list

from tokenq_store.redis.keys import TASK_NAME
from tokenq_store.redis.scripts import Call
from tokenq_worker.celery.broker import broker_config
from tokenq_worker.celery.service_thread import ServiceThread
from tokenq_worker.celery.transport import transport_for

_MOST_THREADS = 8192
"""Admission limits the jobs. The pool starts a thread only when a job needs one."""
_RECONNECT_PAUSE = 0.25
_FAREWELL_SECONDS = 5
"""Celery's time to close its connections after the service is over. Redis may be away."""


class _Consumer(Consumer):  # type: ignore[misc]
    def ensure_connected(self, conn: Any) -> Any:
        """Celery would wait up to 30 s between tries, and log each. The heartbeat logs outages."""
        return conn.ensure_connection(
            interval_start=_RECONNECT_PAUSE,
            interval_max=_RECONNECT_PAUSE,
            callback=state.maybe_shutdown,
        )


def create_app(thread: ServiceThread) -> Celery:
    service = thread.service
    app = Celery("tokenq")
    app.conf.update(
        broker_config(service.store.address),
        # The transport knows the address. For some URLs kombu would put its own in its place.
        broker_url="redis://tokenq",
        broker_use_ssl=False,
        broker_transport=transport_for(thread),
        worker_consumer=f"{__name__}:{_Consumer.__name__}",
        task_default_queue=service.store.keys.queue(service.model),
        task_ignore_result=True,
        # There is none, but each pool thread would spend 20 ms of CPU on finding that out.
        result_backend_thread_safe=True,
        worker_pool="threads",
        worker_concurrency=_MOST_THREADS,
        worker_prefetch_multiplier=0,
        worker_enable_prefetch_count_reduction=False,
        worker_cancel_long_running_tasks_on_connection_loss=True,  # spares early-acked ones: all
        worker_disable_rate_limits=True,
        worker_send_task_events=True,
    )
    app.set_default()
    _ = app.backend  # made once, before the threads race for it

    def run(task: Any, fence: str) -> None:
        thread.wait_for_job(task.request.id, fence)

    # The scripts that change a job's state send its task events.
    app.task(run, name=TASK_NAME, bind=True, send_events=False)
    app.steps["worker"].add(_engine_step(thread))
    _revoke_durably(thread)
    return app


def _engine_step(thread: ServiceThread) -> type:
    class Engine(bootsteps.StartStopStep):  # type: ignore[misc]
        """Starts before the consumer, and stops before the pool."""

        requires = ("celery.worker.components:Pool",)

        def start(self, worker: Any) -> None:
            thread.outcome.add_done_callback(_stop_celery)
            thread.start()
            if thread.outcome.done():
                raise WorkerShutdown(thread.outcome.result())

        def stop(self, worker: Any) -> None:
            thread.call_soon(thread.service.ask_to_stop)
            thread.outcome.result()

        terminate = stop

    return Engine


def _stop_celery(outcome: Future[int]) -> None:
    state.should_stop = outcome.result()
    backstop = threading.Timer(_FAREWELL_SECONDS, os._exit, [outcome.result()])
    backstop.daemon = True
    backstop.start()


def _revoke_durably(thread: ServiceThread) -> None:
    """Make Celery's revoke and Flower's Terminate cancel the job in Redis, wherever it is."""

    def revoke(_: Any, task_id: str | list[str], **options: Any) -> Any:
        ids = [str(one) for one in maybe_list(task_id) or []]
        thread.submit(thread.service.store.run(Call("end", "cancelled", *ids))).result()
        return control.ok(f"cancelled {len(ids)} jobs, unless they had ended")

    for name in ("revoke", "terminate"):
        control.control_command(name=name, variadic="task_id")(revoke)
