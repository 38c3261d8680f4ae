"""/livez, /readyz and /metrics, served from a thread so that a stuck event loop shows."""

import asyncio
import hmac
import socket
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from tokenq_schemas.errors import TokenqError
from tokenq_schemas.fleet import Phase
from tokenq_worker.logs import log, without_text
from tokenq_worker.monitoring.metrics import Metrics
from tokenq_worker.service import Service

_PASSING: dict[str, tuple[Phase, ...]] = {
    "/livez": ("loading", "ready", "draining"),
    "/readyz": ("ready",),
}


async def serve_probes(service: Service) -> None:
    settings = service.settings
    if settings.probe_port is None:
        return
    try:
        server = _Server(service, settings.probe_host, settings.probe_port)
    except OSError as error:
        raise TokenqError(
            f"cannot serve probes on {settings.probe_host}:{settings.probe_port}"
            f" ({error.strerror}): choose another --probe-port or --probe-host"
        ) from None
    # It answers until the process exits, also while a hung engine is being shut down.
    threading.Thread(target=server.serve_forever, args=(None,), name="probes", daemon=True).start()
    while True:
        await asyncio.sleep(settings.tick)
        server.pulse = time.monotonic()


class _Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, service: Service, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        self.service = service
        self.pulse = time.monotonic()
        """When the event loop last ran."""
        self.metrics = Metrics(service, self.phase)

    def phase(self) -> Phase:
        settings = self.service.settings
        stuck = time.monotonic() - self.pulse > settings.tick + settings.hang_timeout
        return "hung" if stuck else self.service.phase

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A prober that hangs up is not worth a traceback."""


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path in _PASSING:
            phase = self.server.phase()
            passes = phase in _PASSING[path]
            self._answer(HTTPStatus.OK if passes else HTTPStatus.SERVICE_UNAVAILABLE, phase + "\n")
        elif path == "/metrics":
            self._answer(*self._metrics())
        else:
            self._answer(HTTPStatus.NOT_FOUND, "this port has /livez, /readyz and /metrics\n")

    do_HEAD = do_GET

    def _metrics(self) -> tuple[HTTPStatus, str]:
        settings = self.server.service.settings
        if settings.metrics_token:
            expected = f"Bearer {settings.metrics_token.get_secret_value()}"
            given = self.headers.get("Authorization", "")
            if not hmac.compare_digest(given.encode("latin-1"), expected.encode()):
                return HTTPStatus.UNAUTHORIZED, "send TOKENQ_METRICS_TOKEN as a bearer token\n"
        elif not settings.probes_on_loopback:
            return HTTPStatus.FORBIDDEN, "beyond loopback, /metrics needs TOKENQ_METRICS_TOKEN\n"
        try:
            return HTTPStatus.OK, self.server.metrics.render()
        except Exception as error:
            log.error("cannot collect metrics", **without_text(error))
            return HTTPStatus.INTERNAL_SERVER_ERROR, "see the worker's log\n"

    def _answer(self, status: HTTPStatus, text: str) -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
        self.send_header("Content-Length", str(len(body)))
        if status is HTTPStatus.UNAUTHORIZED:
            self.send_header("WWW-Authenticate", "Bearer")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Probes come every few seconds, for ever."""
