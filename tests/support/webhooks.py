"""An endpoint that checks and keeps the webhooks that it is sent."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from standardwebhooks import Webhook

from harness.processes import wait_until


class Receiver(ThreadingHTTPServer):
    """Webhook endpoints. The path says how each behaves; `statuses` are answered before 204."""

    secret = "whsec_" + "dG9rZW5x" * 5
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Endpoint)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.statuses, self.release = [], {}, threading.Event()
        self.raw = {}

    def about(self, job):
        return [seen for seen in self.requests if _subject(seen.payload) == job.id]

    def wait_for(self, job, count=1):
        wait_until(lambda: len(self.about(job)) >= count, what=f"{count} webhooks of {job}")
        return self.about(job)


def _subject(payload):
    return payload["data"]["id" if payload["type"].startswith("batch.") else "job_id"]


class _Endpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["content-length"]))
        Webhook(server.secret).verify(body, dict(self.headers))
        payload = json.loads(body)
        statuses = server.statuses.get(_subject(payload)) or [204]
        server.raw[self.headers["webhook-id"]] = body, dict(self.headers)
        server.requests.append(
            SimpleNamespace(path=self.path, id=self.headers["webhook-id"], payload=payload)
        )
        with suppress(OSError):
            if self.path == "/slow":
                server.release.wait(60)
            self.send_response(200 if self.path == "/endless" else statuses.pop(0))
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            while self.path == "/endless" and not server.release.is_set():
                self.wfile.write(b"x" * 65536)

    def log_message(self, *args):
        pass


@contextmanager
def receiving():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.release.set()
            server.shutdown()
