import pytest

from harness.gateway import Gateway
from harness.stack import MODEL, Stack


@pytest.fixture(scope="session")
def fleet(redis_server, tmp_path_factory):
    """A model that generates, one that embeds, and one that has no worker."""
    with Stack(redis_server.url, tmp_path_factory.mktemp("gateway")) as stack:
        workers = [
            stack.worker("--alias", "adapter", wait=False),
            stack.worker("--embed", model="embedder", wait=False),
        ]
        stack.client.register_model("idle")
        stack.gateway = Gateway(stack, model=MODEL, keep_alive=1)
        for worker in workers:
            worker.wait_for_phase("ready")
        yield stack


@pytest.fixture(scope="session")
def gateway(fleet):
    """With no keys."""
    return fleet.gateway


@pytest.fixture(scope="session")
def keyed(fleet):
    return Gateway(
        fleet,
        model=MODEL,
        api_keys="ann-key, bob-key",
        cors_origins="https://app.example.com",
        max_body_bytes=100_000,
    )


@pytest.fixture(scope="session")
def http(gateway):
    return gateway.http


@pytest.fixture(scope="session")
def api(gateway):
    return gateway.openai()
