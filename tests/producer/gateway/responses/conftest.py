import pytest

from harness.gateway import Gateway
from harness.stack import MODEL, Stack


@pytest.fixture(scope="session")
def archived(redis_server, tmp_path_factory):
    """A fleet with an archiver, whose gateway has keys and no way to the database."""
    with Stack(redis_server.url, tmp_path_factory.mktemp("responses")) as stack:
        worker, archiver = stack.worker(wait=False), stack.archiver(wait=False)
        stack.client.register_model("idle")
        nowhere = stack.folder / "nowhere"
        stack.gateway = Gateway(stack, model=MODEL, api_keys="ann,bob", data_dir=nowhere)
        worker.wait_for_phase("ready")
        archiver.wait_for(archiver.is_ready, timeout=60)
        yield stack


@pytest.fixture(scope="session")
def responses(archived):
    return archived.gateway.openai("ann").responses


@pytest.fixture(scope="session")
def ann(archived):
    return archived.gateway.client("ann")
