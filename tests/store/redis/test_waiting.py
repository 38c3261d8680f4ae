import asyncio
from contextlib import AsyncExitStack

import pytest

from tokenq_schemas.settings import Settings
from tokenq_store.redis.claims import Allowance, Claimer, Room
from tokenq_store.redis.connection import AsyncStore
from tokenq_store.redis.waiting import Waiter

WORKERS = ["a", "b", "c", "d"]
NO_BATCH = {"interactive": Allowance(), "normal": Allowance(), "batch": Allowance(0)}


@pytest.fixture
async def store(own_stack):
    own_stack.client.register_model("m")
    store = AsyncStore(Settings(redis_url=own_stack.url, prefix=own_stack.prefix))
    for jobs, name in enumerate(WORKERS):
        await store.run(Claimer("m", name).claim(Room(allowed=NO_BATCH, jobs=jobs)))
    yield store
    await store.close()


@pytest.fixture
async def woken_by(store, own_redis):
    """`await woken_by(action)`: the waiting workers that the action wakes."""

    async def woken_by(action):
        async with AsyncExitStack() as stack:
            waits = {}
            for name in WORKERS:
                waiter = await stack.enter_async_context(Waiter(store, 60))
                waits[name] = asyncio.create_task(waiter.for_jobs(name))
            while own_redis.redis.info()["blocked_clients"] < len(WORKERS):
                await asyncio.sleep(0.01)
            action()
            for client in own_redis.redis.client_list():
                own_redis.redis.client_unblock(client["id"])  # as if its wait had run out
            return [name for name, wait in waits.items() if await wait]

    return woken_by


@pytest.mark.parametrize("jobs", [1, 2])
async def test_each_job_wakes_the_least_busy_worker(woken_by, own_stack, jobs):
    woken = await woken_by(lambda: own_stack.client.submit_many([{"prompt": "a"}] * jobs))
    assert woken == WORKERS[:jobs]


async def test_a_job_wakes_no_worker_without_room_for_its_priority(woken_by, own_stack):
    assert await woken_by(lambda: own_stack.client.submit(prompt="a", priority="batch")) == []


async def test_a_worker_that_takes_no_wake_up_is_passed_over(store, own_stack, own_redis):
    own_redis.redis.lpush(store.keys.wake("a"), (own_redis.redis.time()[0] - 1) * 10**6)
    own_stack.client.submit(prompt="a")
    assert [name for name in "bcd" if own_redis.redis.exists(store.keys.wake(name))] == ["b"]


async def test_a_wake_up_outlasts_a_restart_and_a_full_redis(store, own_stack, own_redis):
    async with Waiter(store, 0.1) as waiter:
        assert not await waiter.for_jobs("a")
        own_stack.client.submit(prompt="a")
        own_redis.kill()
        assert not await waiter.for_jobs("a")
        own_redis.start()
        own_redis.redis.config_set("maxmemory", 1)
        assert await waiter.for_jobs("a")
