"""Exports the spans of jobs that have ended, whichever workers ran them."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tokenq_schemas import tracing
from tokenq_schemas.errors import TokenqError
from tokenq_store.redis import traces
from tokenq_store.redis.connection import Store
from tokenq_worker.logs import log, without_text
from tokenq_worker.settings import WorkerSettings

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

_AT_ONCE = 50
"""Jobs. Their spans, up to 37 each, fit the SDK's queue."""


@contextmanager
def exporting_traces(settings: WorkerSettings) -> Iterator[None]:
    """On a thread of its own, if the OTEL_* variables ask for it."""
    provider = tracing.provider_from_environment("tokenq-worker")
    # vLLM's processes would take it for an order to export as well, and by gRPC.
    os.environ.pop("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", None)
    if provider is None:
        yield
        return
    leaving = threading.Event()
    thread = threading.Thread(
        target=_export, args=(settings, provider, leaving), name="traces", daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        leaving.set()
        tracing.export_last(thread.join)


def _export(settings: WorkerSettings, provider: "TracerProvider", leaving: threading.Event) -> None:
    from tokenq_worker.monitoring.spans import add_spans

    store, tracer = Store(settings), provider.get_tracer(tracing.SCOPE)
    is_last = False
    while not is_last:
        is_last = leaving.wait(settings.tick)
        try:
            while stories := store.run(traces.take(_AT_ONCE), retry_for=0):
                for story in stories:
                    add_spans(tracer, story)
                provider.force_flush()  # so that a backlog waits in Redis, and outlasts this worker
                if len(stories) < _AT_ONCE:
                    break
        except TokenqError:
            continue  # the heartbeat reports an outage
        except Exception as error:
            log.error("cannot export traces", **without_text(error))
