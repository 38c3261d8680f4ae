import json
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from secrets import token_hex
from types import SimpleNamespace

import pytest
from standardwebhooks import Webhook

from harness.processes import Process, clean_env, wait_until
from harness.stack import MODEL
from tests.worker.sidelines import web_app


class Receiver(ThreadingHTTPServer):
    """Webhook endpoints. The path says how each behaves; `statuses` are answered before 204."""

    secret = "whsec_" + "dG9rZW5x" * 5
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Endpoint)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.statuses, self.release = [], {}, threading.Event()

    def about(self, job):
        return [seen for seen in self.requests if seen.payload["data"]["job_id"] == job.id]

    def wait_for(self, job, count=1):
        wait_until(lambda: len(self.about(job)) >= count, what=f"{count} webhooks of {job}")
        return self.about(job)


class _Endpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["content-length"]))
        Webhook(server.secret).verify(body, dict(self.headers))
        payload = json.loads(body)
        statuses = server.statuses.get(payload["data"]["job_id"]) or [204]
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


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.release.set()
        server.shutdown()


class Web:
    """A producer of the app in web_app.py, whose worker is another process."""

    def __init__(self, server):
        self.queue, self.redis = f"web-{token_hex(4)}", server.redis
        self.app = web_app.create(server.url, self.queue)
        self.task = self.app.signature

    def llm(self, stack, request=None, model=MODEL, **options):
        queue = f"{stack.prefix}:queue:{model}"
        kwargs = {} if request is None else {"request": request}
        return self.task("tokenq.run", kwargs=kwargs, **{"queue": queue} | options)

    def note(self, **options):
        """A callback, and a function that returns what it was called with."""
        key = f"{self.queue}:{token_hex(4)}"
        return self.task("note", args=(key,), **options), lambda: self.redis.lrange(key, 0, -1)


@pytest.fixture(scope="module")
def web(redis_server, tmp_path_factory):
    web = Web(redis_server)
    argv = [sys.executable, "-m", "celery", "-A", web_app.__name__, "worker", "--pool", "solo"]
    argv += ["--without-mingle", "--without-gossip", "--without-heartbeat", "-n", web.queue]
    env = clean_env(WEB_REDIS_URL=redis_server.url, WEB_QUEUE=web.queue)
    worker = Process(argv, tmp_path_factory.mktemp("web") / "worker.log", env)
    yield web
    worker.kill()
    web_app.close(web.app)
