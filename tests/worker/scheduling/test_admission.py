"""How much a worker takes, and who gives way to whom."""

import pytest

from harness.processes import wait_until
from tests.support.streams import check_stream, take_tokens
from tokenq_worker.engines.fake import expected_text

pytestmark = pytest.mark.slow
ENDLESS = 10**5


def running(jobs):
    return [job for job in jobs if job.status() == "running"]


def test_the_backlog_stays_in_redis_for_a_late_worker(stack):
    stack.worker("--slots", "8", "--step", "0.02")
    jobs = stack.client.submit_many([{"prompt": "a", "max_tokens": ENDLESS}] * 50)
    take_tokens(jobs[7].stream(), 5)
    assert running(jobs) == jobs[:10]
    stack.worker("--slots", "8", "--step", "0.02")
    wait_until(lambda: running(jobs) == jobs[:20])


def test_a_full_cache_stops_admission_though_slots_are_free(stack):
    stack.worker("--cache", "4000", "--step", "0.02")
    requests = [{"prompt": f"{n:04}" * 1000, "max_tokens": ENDLESS} for n in range(50)]
    jobs = stack.client.submit_many(requests)
    take_tokens(jobs[3].stream(), 10)
    assert running(jobs) == jobs[:8]  # four fill the cache, and four wait in the engine


@pytest.mark.parametrize("limit", [("--slots", "4"), ("--cache", "4000")])
def test_an_interactive_job_displaces_batch_work_which_loses_nothing(stack, limit):
    stack.worker(*limit, "--step", "0.02")
    prompts = [f"{n:04}" * 1000 for n in range(200)]
    batch = stack.client.submit_many(
        {"prompt": prompt, "max_tokens": ENDLESS, "priority": "batch"} for prompt in prompts
    )
    take_tokens(batch[3].stream(), 3)
    urgent = stack.client.submit(prompt="now " * 500, priority="interactive", max_tokens=3)
    assert urgent.result(timeout=30).text == expected_text("now " * 500, 3)
    assert 1 <= stack.client.models()[0].counts["preempted"] <= 4

    for job in batch[4:]:
        job.cancel()
    for prompt, job in zip(prompts[:4], batch, strict=False):
        take_tokens(job.stream(timeout=30), 30)
        job.stop()
        events, result = list(job.stream()), job.result()
        check_stream(events, result)
        assert result.text == expected_text(prompt, result.usage.completion_tokens)
        assert result.attempts == 1


def test_several_models_share_one_redis(stack):
    stack.worker(model="writer", wait=False)
    stack.worker("--embed", model="embedder")
    wait_until(lambda: len(stack.client.models()) == 2)
    assert stack.client.submit(prompt="a", model="writer").result().text == expected_text("a")
    vectors = stack.client.embed(input=["a", "b"], model="embedder").result().embeddings
    assert [len(vector) for vector in vectors] == [8, 8]


def test_room_is_made_until_the_job_starts_though_the_engine_reports_some(stack):
    stack.worker("--cache", "4000", "--hidden-cache", "8000", "--step", "0.02")
    batch = stack.client.submit_many(
        {"prompt": f"{n:04}" * 490, "max_tokens": ENDLESS, "priority": "batch"} for n in range(8)
    )
    take_tokens(batch[7].stream(), 1)
    urgent = stack.client.submit(prompt="now " * 2500, priority="interactive", max_tokens=3)
    assert urgent.result(timeout=30).text == expected_text("now " * 2500, 3)


@pytest.mark.parametrize("choices", [256, 320])
def test_a_normal_job_does_not_wait_for_a_wide_batch_job(stack, choices):
    stack.worker("--step", "0.05")
    wide = stack.client.submit(prompt="a", n=choices, max_tokens=ENDLESS, priority="batch")
    take_tokens(wide.stream(), 1)
    for _ in range(3):
        assert stack.client.submit(prompt="b", max_tokens=2).result(timeout=30).text
    assert (wide.status(), stack.client.models()[0].counts["preempted"]) == ("running", 1)


def test_another_tenants_job_takes_the_next_free_slot(stack):
    stack.worker("--slots", "8", "--step", "0.02")
    request = {"prompt": "a", "max_tokens": 5000, "tenant": "flood"}
    flood = stack.client.submit_many([request] * 5000)
    take_tokens(flood[7].stream(), 1)
    job = stack.client.submit(prompt="b", tenant="other")
    flood[0].cancel()
    assert job.result(timeout=30).text == expected_text("b")
