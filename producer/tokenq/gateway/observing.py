"""A request's `X-Request-Id`, and its span. One that has neither passes straight through."""

import json
import logging
from contextlib import AbstractContextManager, nullcontext
from string import punctuation
from typing import TYPE_CHECKING
from urllib.parse import quote

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tokenq.gateway.caller import JOB_HEADER
from tokenq.tracing import span
from tokenq_schemas import tracing

if TYPE_CHECKING:
    from opentelemetry.trace import Span

log = logging.getLogger("uvicorn.error")

REQUEST_HEADER = "x-request-id"
_LONGEST_ID = 200  # bytes

_Facts = dict[str, str | int]
"""By OpenTelemetry's names. Never the URL, which may hold a token."""


class Observed:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._traces = tracing.is_set_up()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request_id, traced = _request_id(scope), self._traces and scope["path"] != "/health"
        if not (request_id or traced):
            return await self._app(scope, receive, send)
        facts: _Facts = {"http.request.method": scope["method"]}
        if request_id:
            facts["tokenq.request.id"] = request_id

        async def answer(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                facts["http.response.status_code"] = message["status"]
                if job_id := headers.get(JOB_HEADER):
                    facts["tokenq.job.id"] = job_id
                if request_id:
                    headers[REQUEST_HEADER] = request_id
            await send(message)

        with _server_span(scope) if traced else nullcontext() as current:
            try:
                return await self._app(scope, receive, answer)
            finally:
                if route := scope.get("route"):
                    facts["http.route"] = route.path_format
                if request_id:
                    log.info("request %s", json.dumps(facts))
                if current:
                    _describe(current, facts | {"url.scheme": scope["scheme"]})


def _request_id(scope: Scope) -> str | None:
    """Cut short, and with all but printable ASCII percent-encoded."""
    for name, value in scope["headers"]:
        if name == b"x-request-id":
            return quote(value[:_LONGEST_ID].strip(), safe=punctuation + " ")
    return None


def _server_span(scope: Scope) -> AbstractContextManager["Span"]:
    from opentelemetry import propagate
    from opentelemetry.trace import SpanKind

    headers = Headers(scope=scope)
    context = propagate.extract({name: headers.getlist(name) for name in set(headers)})
    return span(scope["method"], context=context, kind=SpanKind.SERVER)


def _describe(current: "Span", facts: _Facts) -> None:
    from opentelemetry.trace import StatusCode

    current.set_attributes(facts)
    if route := facts.get("http.route"):
        current.update_name(f"{facts['http.request.method']} {route}")
    if (status := int(facts.get("http.response.status_code", 0))) >= 500:
        current.set_attribute("error.type", str(status))
        current.set_status(StatusCode.ERROR)
