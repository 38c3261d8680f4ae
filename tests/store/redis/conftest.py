"""A worker's part played by hand, one call at a time."""

import pytest

from harness.stack import MODEL
from tokenq_store.redis import outputs, writes
from tokenq_store.redis.claims import Claimer, Room
from tokenq_store.redis.connection import Store
from tokenq_store.redis.scripts import CALL_BYTES
from tokenq_worker.jobs.event_buffer import EventBuffer


class Hands:
    def __init__(self, stack):
        stack.client.register_model(MODEL)
        self.store = Store(stack.client.settings, lease=60, max_crashes=5)

    def claim(self, worker="hands"):
        """A buffer for each job of one claim."""
        claims = self.store.run(Claimer(MODEL, worker).claim(Room())).claims
        return [EventBuffer(claim, bool) for claim in claims]

    def write_once(self, buffer):
        buffer.collect(write := writes.Write())
        assert self.store.run(writes.write(write)) == {}

    def write(self, buffer):
        self.write_once(buffer)
        while not buffer.all_collected:
            self.write_once(buffer)

    def fold(self):
        """How many outputs there were to fold."""
        return len(list(iter(lambda: self.store.run(outputs.fold_next()), False)))


@pytest.fixture
def hands(stack):
    hands = Hands(stack)
    yield hands
    hands.store.close()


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
