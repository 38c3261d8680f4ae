"""A plain Celery worker on a Redis of its own, and the web app's side of it."""

import sys
from secrets import token_hex

from celery import Celery
from pydantic_core import from_json

from harness.processes import Process, clean_env
from tokenq_worker.engine import default_environment

_PATIENCE = 120


def celery_app(site):
    """With Redis as broker and result backend, and all else at its default."""
    app = Celery(broker=site.server.url, backend=site.server.url, set_as_current=False)
    return site.enter_context(app)


class Recipe:
    def __init__(self, bench, *worker_options):
        self.site = site = bench.site()
        self.app = celery_app(site)
        urls = dict.fromkeys(("CELERY_BROKER_URL", "CELERY_RESULT_BACKEND"), site.server.url)
        argv = [sys.executable, "-m", "celery", "-A", "benchmarks.peers.celery_tasks", "worker"]
        argv += ["--without-gossip", "--without-mingle", "--without-heartbeat", *worker_options]
        environment = clean_env(**urls, **default_environment())
        self.worker = site.stack.own(Process(argv, site.folder / "celery.log", environment))

    def stream_all(self, task, requests, *arguments):
        """Sends a task for each request and reads all channels. Returns how many tokens came."""
        channels = [token_hex(8) for _ in requests]
        totals = []
        with self.site.server.redis.pubsub() as listener:
            listener.subscribe(*channels)
            for channel, request in zip(channels, requests, strict=True):
                self.app.send_task(task, (channel, request, *arguments), ignore_result=True)
            while len(totals) < len(requests):
                news = listener.get_message(timeout=_PATIENCE)
                if news is None:
                    raise TimeoutError(f"Celery fell silent:\n{self.worker.log[-4000:]}")
                if news["type"] == "message" and "tokens" in (event := from_json(news["data"])):
                    totals.append(event["tokens"])
        return sum(totals)
