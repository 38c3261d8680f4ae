from secrets import token_hex

import pytest

from harness.collector import Collector
from harness.gateway import Gateway
from harness.stack import MODEL, Stack


@pytest.fixture(scope="session")
def traced(redis_server, tmp_path_factory):
    """Workers of each kind and a gateway, which export to `traced.collector`."""
    with Stack(redis_server.url, tmp_path_factory.mktemp("traced")) as stack:
        stack.collector = stack.own(Collector())
        workers = [
            stack.worker(environment=stack.collector.env, lease=2, wait=False),
            stack.worker("--embed", model="embedder", wait=False),
            stack.worker("--rerank", model="reranker", wait=False),
        ]
        stack.gateway = Gateway(stack, environment=stack.collector.env, model=MODEL)
        for worker in workers:
            worker.wait_for_phase("ready")
        yield stack


class Parent:
    """A caller's span."""

    def __init__(self):
        self.trace, self.id = token_hex(16), token_hex(8)
        self.traceparent = f"00-{self.trace}-{self.id}-01"
        self.headers = {"traceparent": self.traceparent, "tracestate": "vendor=1"}


@pytest.fixture
def parent():
    return Parent()
