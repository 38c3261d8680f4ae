"""The pytest plugin. It sets the environment before the tests import their app."""

import os
from collections.abc import Iterator

import pytest

from tokenq.client import Client
from tokenq.testing.stack import FakeStack
from tokenq_schemas.replies import FAKE_MODEL

_STACK = pytest.StashKey[FakeStack]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("tokenq_models", "Models to serve; the first is the default.", "args")
    parser.addini("tokenq_embedding_models", "Embedding models to serve.", "args")
    parser.addini("tokenq_rerank_models", "Rerankers to serve.", "args")
    parser.addini("tokenq_worker_flags", "More flags for `tokenq worker --fake`.", "args")


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """With `-p`, this runs before a conftest.py can import the app."""
    pytest_configure(early_config)


def pytest_configure(config: pytest.Config) -> None:
    if _STACK in config.stash:
        return
    stack = config.stash[_STACK] = FakeStack(
        config.getini("tokenq_models") or [os.environ.get("TOKENQ_MODEL") or FAKE_MODEL],
        config.getini("tokenq_embedding_models"),
        config.getini("tokenq_worker_flags"),
        config.getini("tokenq_rerank_models"),
    )
    config.add_cleanup(stack.close)
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    for name, value in stack.environment.items():
        patch.setenv(name, value)


@pytest.fixture
def tokenq_fake(pytestconfig: pytest.Config) -> Iterator[FakeStack]:
    """A running stack with no jobs: script its replies, and see what was submitted."""
    stack = pytestconfig.stash[_STACK]
    stack.start()
    yield stack
    stack.reset()


@pytest.fixture
def tokenq_client(tokenq_fake: FakeStack) -> Client:
    """A client on that stack."""
    return tokenq_fake.client


@pytest.fixture
def tokenq_gateway(tokenq_fake: FakeStack) -> str:
    """The URL of a gateway on that stack, without `/v1`."""
    tokenq_fake.start(gateway=True)
    return tokenq_fake.url
