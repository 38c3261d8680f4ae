"""OpenTelemetry's set-up. Nothing here imports it in a process that does not use it."""

import logging
import os
import re
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.sdk.trace import TracerProvider

SCOPE = "tokenq"
_LAST_EXPORT_SECONDS = 3
_SAMPLED = re.compile(r"00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f][13579bdf]")
_STATE = re.compile(r"[ -~]{1,512}")  # as much as W3C's Trace Context asks to have passed on
_OTLP = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


def is_set_up() -> bool:
    """Whether this process has a global tracer provider."""
    api = sys.modules.get("opentelemetry.trace")
    try:
        return api is not None and type(api.get_tracer_provider()) is not api.ProxyTracerProvider
    except AttributeError:  # another thread is importing it
        return False


def fields_of(traceparent: object, tracestate: object = None) -> dict[str, str]:
    """For the record of a job that is part of that trace. Empty unless it is sampled."""
    if not (isinstance(traceparent, str) and _SAMPLED.fullmatch(traceparent)):
        return {}
    fits = isinstance(tracestate, str) and _STATE.fullmatch(tracestate)
    return {"trace": f"{traceparent} {tracestate}" if fits else traceparent}


def context_of(stored: str) -> "Context":
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    parent, _, state = stored.partition(" ")
    return TraceContextTextMapPropagator().extract({"traceparent": parent, "tracestate": state})


def provider_from_environment(service: str) -> "TracerProvider | None":
    """None unless the OTEL_* variables name an endpoint or an exporter.

    A cluster may set those for every pod, so what cannot be followed stops no program.
    """
    named = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if _otlp("ENDPOINT") else "none")
    if named == "none" or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    try:
        return _provider(service, [name.strip() for name in named.split(",")])
    except (ImportError, ValueError) as error:
        advice = "; install tokenq's extra `otel`" if isinstance(error, ImportError) else ""
        logging.getLogger("tokenq").warning("traces are off: %s%s", error, advice)
        return None


def export_last(export: Callable[[], object]) -> None:
    """For a process that is ending, which a silent collector must not hold up."""
    thread = threading.Thread(target=export, name="last traces", daemon=True)
    thread.start()
    thread.join(_LAST_EXPORT_SECONDS)


def _otlp(setting: str) -> str | None:
    own = os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{setting}")
    return own or os.environ.get(f"OTEL_EXPORTER_OTLP_{setting}")


def _provider(service: str, exporters: list[str]) -> "TracerProvider":
    from importlib.metadata import entry_points

    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create({"service.name": service}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    installed = entry_points(group="opentelemetry_traces_exporter")
    for name in exporters:
        if name == "otlp":
            if (protocol := _otlp("PROTOCOL") or "http/protobuf") not in _OTLP:
                raise ValueError(f"the OTLP protocol must be {' or '.join(_OTLP)}, not {protocol}")
            name = _OTLP[protocol]
        if name not in installed.names:
            raise (ImportError if name in _OTLP.values() else ValueError)(f"no exporter {name}")
        provider.add_span_processor(BatchSpanProcessor(installed[name].load()()))
    return provider
