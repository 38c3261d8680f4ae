"""An OTLP collector on loopback, over HTTP, that keeps what it is sent."""

import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness.processes import wait_until


@dataclass
class Span:
    service: str
    name: str
    trace: str
    id: str
    parent: str
    state: str
    start: float
    end: float
    failed: bool
    attributes: dict


def _values(attributes):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in attributes}


class Collector:
    def __init__(self):
        self.spans, self.received = [], b""
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.collector = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, "OTEL_BSP_SCHEDULE_DELAY": "50"}
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def add(self, body):
        from opentelemetry.proto.collector.trace.v1 import trace_service_pb2

        spans = [
            Span(
                _values(resource.resource.attributes)["service.name"],
                span.name,
                span.trace_id.hex(),
                span.span_id.hex(),
                span.parent_span_id.hex(),
                span.trace_state,
                span.start_time_unix_nano / 1e9,
                span.end_time_unix_nano / 1e9,
                span.status.code == span.status.STATUS_CODE_ERROR,
                _values(span.attributes),
            )
            for resource in trace_service_pb2.ExportTraceServiceRequest.FromString(
                body
            ).resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        ]
        with self._lock:
            self.received += body
            self.spans += spans

    def trace(self, trace_id, count):
        """Its spans in the order in which they began, once there are so many."""

        def spans():
            return [span for span in self.spans if span.trace == trace_id]

        wait_until(lambda: len(spans()) >= count, 30)
        return sorted(spans(), key=lambda span: (span.start, -span.end))

    def kill(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/v1/traces":
            self.server.collector.add(body)
        self.send_response(200 if self.path == "/v1/traces" else 404)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *args):
        pass
