"""Runs the Celery worker, on the main thread, for as long as the service lives."""

import os
import signal
import threading
from concurrent.futures import Future
from functools import partial
from typing import Any

from celery import Celery
from celery.worker import state
from celery.worker.consumer import Consumer

from tokenq_worker.celery.broker import broker_config
from tokenq_worker.celery.control import install_commands
from tokenq_worker.celery.service_thread import ServiceThread
from tokenq_worker.celery.transport import transport_for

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


def run_worker(thread: ServiceThread) -> int:
    """Returns the exit code."""
    stop = partial(thread.call_soon, thread.service.ask_to_stop)
    # Celery's own handlers would stop its event loop, and with it Flower's view, while jobs drain.
    for signum in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(signum, lambda *_: stop())
    worker = _create_app(thread).WorkController(
        hostname=thread.service.settings.name, without_mingle=True, without_gossip=True
    )
    thread.outcome.add_done_callback(_stop_celery)
    thread.start()
    if not thread.outcome.done():
        worker.start()
        stop()  # after Celery's own `shutdown`, or its failure
    return thread.outcome.result() or int(worker.exitcode or 0)


def _create_app(thread: ServiceThread) -> Celery:
    service = thread.service
    app = Celery("tokenq")
    app.conf.update(
        broker_config(service.store.address),
        # The transport knows the address. For some URLs kombu would put its own in its place.
        broker_url="redis://tokenq",
        broker_use_ssl=False,
        broker_transport=transport_for(service.store.address),
        worker_consumer=f"{__name__}:{_Consumer.__name__}",
        task_default_queue=service.store.keys.queue(service.model),
        worker_pool="solo",  # stays idle: jobs are coroutines of the service
        worker_enable_prefetch_count_reduction=False,
        worker_cancel_long_running_tasks_on_connection_loss=True,  # spares early-acked ones: all
        worker_send_task_events=True,
    )
    # Or it would restore the unacknowledged messages of other Celery apps on this Redis.
    app.conf.broker_transport_options["ack_emulation"] = False
    app.conf.broker_transport_options.pop("sentinel_kwargs", None)  # `inspect` would show them
    app.set_default()
    install_commands(thread)
    return app


def _stop_celery(outcome: Future[int]) -> None:
    state.should_stop = outcome.result()
    backstop = threading.Timer(_FAREWELL_SECONDS, os._exit, [outcome.result()])
    backstop.daemon = True
    backstop.start()
