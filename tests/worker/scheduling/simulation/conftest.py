import pytest

from harness.stack import Stack
from tests.worker.scheduling.simulation.fleet import CLOCK_KEY, Queue
from tokenq_store.redis import scripts


@pytest.fixture
def queue(redis_server, tmp_path, monkeypatch):
    """Makes simulated fleets. This process's scripts read the simulated clock meanwhile."""
    read, clock = scripts._read, f"{{ 0, redis.call('GET', '{CLOCK_KEY}') or 0 }}"
    monkeypatch.setattr(
        scripts, "_read", lambda name: read(name).replace("redis.call('TIME')", clock)
    )
    scripts.script.cache_clear()
    stacks = []

    def queue(engines=1, **sizes):
        stacks.append(Stack(redis_server.url, tmp_path))
        return Queue(stacks[-1], engines, **sizes)

    yield queue
    scripts.script.cache_clear()
    for stack in stacks:
        stack.close()
