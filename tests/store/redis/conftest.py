from contextlib import closing

import pytest

from harness.played import PlayedFleet
from harness.stack import MODEL
from tokenq_store.redis.connection import Store
from tokenq_store.redis.scripts import CALL_BYTES


@pytest.fixture
def hands(stack):
    """A worker's part played by hand, one call at a time."""
    with closing(PlayedFleet(stack.client, MODEL)) as hands:
        yield hands


@pytest.fixture
def bounded(monkeypatch):
    """Fails the test if a script of this process takes or returns more than a few megabytes."""
    sizes, call = [], Store.call

    def measured(store, one, *args):
        reply = call(store, one, *args)
        sizes.append(_size(one.args) + _size(reply))
        return reply

    monkeypatch.setattr(Store, "call", measured)
    yield
    assert max(sizes) < 3 * CALL_BYTES


def _size(value):
    if isinstance(value, list | tuple):
        return sum(map(_size, value))
    return len(value) if isinstance(value, str | bytes) else 0
