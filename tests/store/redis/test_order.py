"""The order in which claim.lua hands out jobs, with no worker in the way."""

import random
from itertools import groupby

import pytest

from tokenq import QueueFull
from tokenq_schemas.settings import Settings
from tokenq_store.redis.claims import CacheRoom, Claimer, Room
from tokenq_store.redis.connection import AsyncStore


def text(name, size):
    return "".join(random.Random(name).choices("abcdefgh ", k=size))


@pytest.fixture
async def drain(stack):
    """Claims all that waits, a few at a time, and gives the job ids."""
    stack.client.register_model("m")
    settings = Settings(redis_url=stack.url, prefix=stack.prefix)
    store = AsyncStore(settings, lease=60, max_crashes=5)
    claimer = Claimer("m", "w")

    async def drain():
        ids = []
        while claims := (await store.run(claimer.claim(Room(most_jobs=3)))).claims:
            ids += [claim.job_id for claim in claims]
        return ids

    yield drain
    await store.close()


def question(shape, document, number):
    system, body = text("system", 6000), text(document, 1500)
    if shape == "text":
        return {"prompt": f"{system}{body} Question {number}?"}
    if shape == "tokens":
        return {"prompt": [*(system + body).encode()[::4], number]}
    turns = [{"role": "user", "content": text(f"{document}{turn}", 300)} for turn in range(number)]
    opening = [{"role": "system", "content": system}, {"role": "user", "content": body}]
    return {"messages": opening + turns}


@pytest.mark.parametrize("shape", ["text", "tokens", "chat"])
async def test_documents_behind_one_system_prompt_run_together(stack, drain, shape):
    requests = [
        question(shape, f"d{document}", number) | {"job_id": f"d{document}-{number}"}
        for document in range(12)
        for number in range(6)
    ]
    random.Random(0).shuffle(requests)
    for request in requests:
        stack.client.submit(request)
    documents = [name for name, _ in groupby(job_id.split("-")[0] for job_id in await drain())]
    assert documents == list(dict.fromkeys(r["job_id"].split("-")[0] for r in requests))


async def test_priorities_come_first_and_unrelated_jobs_keep_their_order(stack, drain):
    requests = [
        {"prompt": text(f"{p}{n}", 600) if n % 2 else "short", "job_id": f"{p}-{n}", "priority": p}
        for n in range(20)
        for p in ("batch", "normal", "interactive")
    ]
    stack.client.submit_many(requests)
    assert await drain() == [
        f"{priority}-{n}" for priority in ("interactive", "normal", "batch") for n in range(20)
    ]


async def test_a_workers_share_of_one_priority_is_not_filled_up_from_the_next(
    stack, drain, redis_server
):
    redis_server.redis.zadd(f"{stack.prefix}:workers:m", {f"w{n}": "+inf" for n in range(4)})
    jobs = stack.client.submit_many({"prompt": "a", "priority": p} for p in ["normal", "batch"] * 4)
    assert await drain() == [job.id for job in jobs[::2] + jobs[1::2]]


async def test_the_oldest_job_is_overtaken_at_most_128_times(stack, drain):
    sibling = {"prompt": text("document", 999)}
    stack.client.submit_many([sibling, {"prompt": "alone", "job_id": "alone"}, *[sibling] * 300])
    assert (await drain()).index("alone") == 1 + 128


async def test_no_job_overtakes_one_that_is_ten_minutes_older(stack, drain, redis_server):
    sibling = {"prompt": text("document", 999)}
    jobs = stack.client.submit_many([sibling, {"prompt": "alone"}, sibling])
    for job in jobs[:2]:
        redis_server.redis.zincrby(f"{stack.prefix}:line:normal:m\n\n", -601e6, job.id)
    assert await drain() == [job.id for job in jobs]


@pytest.mark.parametrize(("priority", "delay"), [("interactive", 0), ("normal", 128)])
async def test_short_prompts_wait_for_one_run_of_siblings_at_most(stack, drain, priority, delay):
    sibling = {"prompt": text("document", 999), "priority": priority}
    short = [{"prompt": "short", "priority": priority}] * 20
    jobs = stack.client.submit_many([sibling, *short, *[sibling] * 400])
    order = await drain()
    assert [order.index(job.id) - delay for job in jobs[1:21]] == list(range(1, 21))


async def test_a_second_tenant_is_among_the_next_to_start(stack, drain):
    flood = {"prompt": text("system", 2000), "tenant": "a"}
    jobs = stack.client.submit_many([*[flood] * 30, flood | {"tenant": "b"}, *[flood] * 70])
    assert (await drain()).index(jobs[30].id) <= 1


def test_a_full_queue_refuses_only_the_tenant_that_filled_it(stack):
    client = stack.new_client(max_queued=3)
    client.register_model("m")
    with pytest.raises(QueueFull):
        client.submit_many([{"prompt": "a", "tenant": "a"}] * 4)
    assert len(client.submit_many([{"prompt": "a", "tenant": "b"}, {"prompt": "a"}] * 3)) == 6


@pytest.mark.parametrize(("tokens", "started"), [(3000, 0), (100_000, 1)])
def test_only_a_prompt_that_could_fit_waits_for_room_in_the_cache(stack, hands, tokens, started):
    hands.join("w")
    stack.client.submit(prompt=[1] * tokens)
    half_full = CacheRoom(4000, 2000, True, 0, 1, 0, False, {})
    assert len(hands.claim("w", Room(cache=half_full)).claims) == started
