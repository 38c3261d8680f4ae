"""A submit's span, in an app that has set OpenTelemetry up. Workers export the job's own."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from tokenq_schemas import tracing
from tokenq_store.redis.submission import Row, RowMaker

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

_untraced = ContextVar("untraced", default=False)


def submitting(make_row: RowMaker) -> AbstractContextManager[Callable[..., Row]]:
    """Gives a `make_row` whose jobs are part of the current trace, if there is one."""
    if tracing.is_set_up() and not _untraced.get():
        return _submitting(make_row)
    return nullcontext(make_row)


@contextmanager
def untraced() -> Iterator[None]:
    """For a batch's rows, which are more than a trace can hold."""
    token = _untraced.set(True)
    try:
        yield
    finally:
        _untraced.reset(token)


@contextmanager
def span(name: str, **options: Any) -> Iterator["Span"]:
    """Of an error it records only the type, as the message may quote a prompt."""
    from opentelemetry.trace import StatusCode

    with _tracer().start_as_current_span(
        name, record_exception=False, set_status_on_exception=False, **options
    ) as current:
        try:
            yield current
        except Exception as error:
            current.set_attribute("error.type", type(error).__name__)
            current.set_status(StatusCode.ERROR)
            raise


@cache
def _tracer() -> "Tracer":
    from opentelemetry.trace import get_tracer

    return get_tracer(tracing.SCOPE)


@contextmanager
def _submitting(make_row: Callable[..., Row]) -> Iterator[Callable[..., Row]]:
    from opentelemetry.trace import SpanKind
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    with span("tokenq.submit", kind=SpanKind.PRODUCER):
        headers: dict[str, str] = {}
        TraceContextTextMapPropagator().inject(headers)
        stored = tracing.fields_of(headers.get("traceparent"), headers.get("tracestate"))
        yield partial(make_row, **stored)
