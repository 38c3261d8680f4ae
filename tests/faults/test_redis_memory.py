"""A Redis that is full, or set up to lose jobs."""

import pytest

from harness.processes import wait_until
from harness.stack import MODEL
from tests.support.outages import LiveReader, answers_ping, complaints, loaded_once, runs_a_job
from tests.support.streams import check_stream
from tokenq_schemas.errors import RedisFull
from tokenq_worker.engines.fake import expected_text

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "fields", [{"max_tokens": 16}, {"max_tokens": 300}, {"max_tokens": 50, "logprobs": 5, "n": 2}]
)
def test_all_that_was_accepted_finishes_under_maxmemory(own_redis, own_stack, fields):
    client = own_stack.client
    client.register_model(MODEL)
    own_redis.redis.config_set("maxmemory", "8mb")
    with pytest.raises(RedisFull, match="maxmemory") as refusal:
        client.submit_many({"prompt": str(n), **fields} for n in range(5000))
    jobs = refusal.value.accepted
    assert len(jobs) >= 5
    own_stack.worker()
    texts = [result.text for result in client.results(jobs, timeout=60)]
    assert texts == [expected_text(str(n), fields["max_tokens"]) for n in range(len(jobs))]
    assert own_redis.redis.info()["used_memory_peak"] < 8 * 2**20
    assert own_redis.redis.exists(f"{own_stack.prefix}:reserved") == 0
    assert own_redis.redis.exists(*(f"{own_stack.prefix}:log:{job.id}" for job in jobs)) == len(
        jobs
    )


def test_room_that_is_booked_for_jobs_that_are_gone_is_free_again(own_redis, own_stack):
    client = own_stack.client
    client.register_model(MODEL)
    own_redis.redis.config_set("maxmemory", "8mb")
    with pytest.raises(RedisFull) as refusal:
        client.submit_many([{"prompt": "a"}] * 1000)
    own_redis.redis.delete(f"{own_stack.prefix}:waiting:normal:{MODEL}")
    half = len(refusal.value.accepted) // 2
    assert len(client.submit_many([{"prompt": "a"}] * half)) == half > 0


def test_a_nearly_full_redis_drops_logs_of_ended_jobs_that_nobody_reads(own_redis, own_stack):
    client, redis = own_stack.client, own_redis.redis
    redis.config_set("maxmemory", "1gb")
    own_stack.worker()
    unread, read = (client.submit(prompt=name, max_tokens=300) for name in ("unread", "read"))
    list(client.results([unread, read]))
    stream = read.stream()
    events = [next(stream)]
    wait_until(lambda: redis.pubsub_numsub(f"{own_stack.prefix}:events:{read.id}")[0][1])
    redis.config_set("maxmemory", 1)
    wait_until(lambda: not redis.exists(f"{own_stack.prefix}:log:{unread.id}"))
    assert "".join(unread.stream_text()) == expected_text("unread", 300)
    check_stream([*events, *stream], read.result())


def test_logs_give_way_to_a_submit_once_they_are_a_minute_old(own_redis, own_stack):
    client, redis = own_stack.client, own_redis.redis
    redis.config_set("maxmemory", "1gb")
    worker = own_stack.worker("--step", "0.001")
    jobs = client.submit_many([{"prompt": "a", "max_tokens": 50}] * 100)
    list(client.results(jobs))
    worker.kill()
    wait_until(lambda: not redis.pubsub_channels(f"{own_stack.prefix}:events:*"))
    redis.config_set("maxmemory", "8mb")
    with pytest.raises(RedisFull):
        client.submit_many([{"prompt": "a", "max_tokens": 1}] * 5000)
    logs = [f"{own_stack.prefix}:log:{job.id}" for job in jobs]
    assert redis.exists(*logs) == 100
    for job in jobs:
        redis.hincrby(f"{own_stack.prefix}:job:{job.id}", "ended", -60_000_000)
    with pytest.raises(RedisFull) as refusal:
        client.submit_many([{"prompt": "a", "max_tokens": 1}] * 5000)
    assert (len(refusal.value.accepted) > 0, redis.exists(*logs)) == (True, 0)
    assert jobs[0].result().text == expected_text("a", 50)


def test_a_full_redis_refuses_new_jobs_and_runs_the_accepted_ones(own_redis, own_stack):
    client = own_stack.client
    client.register_model(MODEL)
    *jobs, unwanted = client.submit_many({"prompt": str(n)} for n in range(9))
    own_redis.redis.config_set("maxmemory", 1)
    assert unwanted.cancel() == "cancelled"
    worker = own_stack.worker()
    texts = [result.text for result in client.results(jobs, timeout=60)]
    assert texts == [expected_text(str(n)) for n in range(8)]
    own_redis.redis.config_set("maxmemory", 0)

    reader = LiveReader(client, "running", 300).wait_for_more()
    own_redis.redis.config_set("maxmemory", 1)
    own_redis.drop_connections()
    reader.check()
    with pytest.raises(RedisFull):
        client.submit(prompt="one more")
    own_redis.redis.config_set("maxmemory", 0)
    assert runs_a_job(client)
    assert answers_ping(own_redis.url, worker)
    assert loaded_once(worker)
    assert len(complaints(worker)) <= 4


def test_a_worker_warns_of_settings_that_lose_jobs(own_redis, own_stack):
    own_redis.redis.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    own_redis.redis.config_set("appendonly", "no")
    worker = own_stack.worker()
    worker.wait_for(lambda: "appendonly" in worker.log)
    assert "allkeys-lru, so it drops waiting and running jobs" in worker.log
    assert runs_a_job(own_stack.client)
