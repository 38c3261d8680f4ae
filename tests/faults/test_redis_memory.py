"""A Redis that is full, or set up to lose jobs."""

import pytest

from harness.stack import MODEL
from tests.support.outages import LiveReader, answers_ping, complaints, loaded_once, runs_a_job
from tokenq_schemas.errors import RedisFull
from tokenq_worker.engines.fake import expected_text

pytestmark = pytest.mark.slow


def test_a_full_redis_refuses_new_jobs_and_keeps_the_accepted_ones(own_redis, own_stack):
    client = own_stack.client
    client.register_model(MODEL)
    own_redis.redis.config_set("maxmemory", own_redis.redis.info()["used_memory"] + 5_000_000)
    prompts = [f"{n} " + "x" * 500_000 for n in range(24)]
    with pytest.raises(RedisFull, match="maxmemory") as refusal:
        client.submit_many({"prompt": prompt} for prompt in prompts)
    *jobs, unwanted = refusal.value.accepted
    own_redis.redis.config_set("maxmemory", 1)
    assert unwanted.cancel() == "cancelled"
    assert client.models()[0].queues["normal"].depth == len(jobs)

    worker = own_stack.worker()
    worker.wait_for(lambda: "is full" in worker.log)
    own_redis.redis.config_set("maxmemory", 0)
    texts = [result.text for result in client.results(jobs, timeout=60)]
    assert texts == [expected_text(prompt) for prompt in prompts[: len(jobs)]]
    assert len(complaints(worker)) == 1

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
