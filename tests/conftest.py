import os
import shutil
import signal

import hypothesis
import pytest

from harness.collector import Collector
from harness.processes import SETTINGS, free_port
from harness.redis_server import RedisServer
from harness.stack import Stack
from tests.support.blocking import Blocking
from tokenq.testing import FakeStack

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith(SETTINGS)]:
    del os.environ[name]


def pytest_sessionstart():
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that fixtures end their children


def pytest_collection_modifyitems(items):
    for item in items:
        if "real_stack" in item.fixturenames:
            item.add_marker(pytest.mark.engine)


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    """Shared by tests that do it no harm; each stack has its own prefix."""
    server = RedisServer(tmp_path_factory.mktemp("redis"))
    yield server
    server.kill()


@pytest.fixture
def stack(redis_server, tmp_path):
    """An empty prefix with no worker."""
    with Stack(redis_server.url, tmp_path) as stack:
        yield stack


@pytest.fixture
def own_redis(tmp_path):
    """A Redis to kill, pause or reconfigure."""
    server = RedisServer(tmp_path / "redis")
    yield server
    server.kill()


@pytest.fixture
def own_stack(own_redis, tmp_path):
    with Stack(own_redis.url, tmp_path) as stack:
        yield stack


@pytest.fixture(scope="session")
def served(redis_server, tmp_path_factory):
    """A shared stack with one scripted worker."""
    with Stack(redis_server.url, tmp_path_factory.mktemp("served")) as stack:
        stack.worker(formatters=["tests.support.formatters"])
        yield stack


@pytest.fixture(scope="session")
def fake_stack():
    with FakeStack(embedding_models=["embedder"]) as stack:
        yield stack


@pytest.fixture
def fake(fake_stack):
    """What `tokenq.testing` gives to apps, with its gateway at `fake.url`."""
    fake_stack.start(gateway=True)
    yield fake_stack
    fake_stack.reset()


@pytest.fixture(scope="session")
def real_stack(redis_server, tmp_path_factory):
    """A shared stack with one worker on real vLLM, which is `real_stack.shared_worker`."""
    from harness import models

    folder = tmp_path_factory.mktemp("real")
    with Stack(redis_server.url, folder) as stack:
        stack.probe_port = free_port()
        stack.collector = stack.own(Collector())
        stack.shared_worker = stack.real_worker(
            models.CHAT_MODEL,
            *models.chat_flags(folder),
            probe_port=stack.probe_port,
            environment={"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{stack.collector.url}/v1/traces"},
        )
        yield stack


@pytest.fixture
def page():
    """A tab of headless Chromium. `page.context.new_page()` opens another."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_context(viewport={"width": 800, "height": 600}).new_page()
        browser.close()


@pytest.fixture(params=["sync", "async"])
def connect(request):
    """`connect(stack, **settings)` gives each client in turn, both with the sync interface."""
    opened = []

    def connect(stack, **settings):
        if request.param == "sync":
            return stack.new_client(**settings)
        opened.append(Blocking(stack.async_client(**settings)))
        return opened[-1]

    yield connect
    for client in opened:
        client.shut_down()


@pytest.fixture
def client(connect, served):
    """Each client in turn, on the shared scripted worker."""
    return connect(served)
