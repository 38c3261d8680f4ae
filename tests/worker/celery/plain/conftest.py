import sys
from secrets import token_hex

import pytest

from harness.processes import Process, clean_env
from harness.stack import MODEL
from tests.worker.celery.plain import web_app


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
