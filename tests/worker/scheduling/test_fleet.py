"""Which worker takes a job, when they differ in what they have and in how busy they are."""

import signal

import pytest

from harness.processes import wait_until
from harness.stack import MODEL
from tests.support.command import run
from tests.support.streams import take_tokens
from tests.support.webhooks import receiving
from tokenq import NoWorker, TokenqError, UnknownModel

pytestmark = pytest.mark.slow
ENDLESS = 10**5


def workers_of(client, jobs):
    results = list(client.results(jobs, timeout=60))
    assert {result.status for result in results} == {"completed"}
    return {run.worker for result in results for run in result.runs}


def test_a_rolling_deploy_fails_no_job(stack):
    old = stack.worker()
    with receiving() as receiver:
        new = stack.worker(
            *("--alias", "adapter"),
            formatters=["tests.support.formatters"],
            webhooks={"done": f"{receiver.url}/ok"},
            webhook_secret=receiver.secret,
        )
        needs = [{"model": "adapter"}, {"formatter": "marks"}, {"webhook": "done"}]
        new.signal(signal.SIGSTOP)  # so that the old one meets them all
        special = stack.client.submit_many({"prompt": "a"} | need for need in needs * 7)
        behind = [stack.client.submit(prompt="a", priority=p) for p in ("normal", "batch")]
        assert workers_of(stack.client, behind) == {old.name}
        new.signal(signal.SIGCONT)
        assert workers_of(stack.client, special) == {new.name}


def test_a_job_that_needs_two_things_waits_for_a_worker_with_both(stack):
    stack.worker("--alias", "adapter")
    stack.worker(formatters=["tests.support.formatters"])
    job = stack.client.submit(prompt="a", model="adapter", formatter="marks")
    both = stack.worker("--alias", "adapter", formatters=["tests.support.formatters"])
    assert workers_of(stack.client, [job]) == {both.name}


def test_a_job_in_a_newer_format_is_left_for_a_newer_worker(stack, redis_server):
    stack.client.register_model(MODEL)
    newer, plain = stack.client.submit_many([{"prompt": "a"}] * 2)
    redis_server.redis.hset(f"{stack.prefix}:job:{newer.id}", "format", 99)
    stack.worker()
    plain.result(timeout=30)
    assert newer.status() == "queued"


def test_an_adapter_whose_last_worker_is_gone_is_like_a_model(stack):
    stack.worker("--alias", "kept", lease=1)
    last = stack.worker("--alias", "adapter", lease=1)
    run(stack, "forget", "adapter").refused(1, "has workers")
    last.kill()
    job = stack.new_client(worker_patience=0.2).submit(prompt="a", model="adapter")
    with pytest.raises(NoWorker, match="has its adapter"):
        job.result()
    run(stack, "forget", "adapter").refused(1, "waiting jobs")
    job.cancel()
    assert run(stack, "forget", "adapter").code == 0
    with pytest.raises(UnknownModel):
        stack.client.submit(prompt="a", model="adapter")
    assert stack.client.submit(prompt="a", model="kept").result().text


def test_a_model_with_an_orphaned_job_is_not_forgotten(stack):
    worker = stack.worker(lease=1)
    job = stack.client.submit(prompt="a", max_tokens=ENDLESS)
    take_tokens(job.stream(), 1)
    worker.kill()
    wait_until(lambda: not stack.client.models()[0].workers)
    with pytest.raises(TokenqError, match="running jobs"):
        stack.client.forget_model(MODEL)
    job.cancel()
    stack.client.forget_model(MODEL)
    assert stack.client.models() == []


def test_interactive_jobs_go_to_the_worker_with_free_slots(stack, redis_server):
    stack.worker("--slots", "4", "--step", "0.02")
    batch = {"prompt": "a", "max_tokens": ENDLESS, "priority": "batch"}
    take_tokens(stack.client.submit_many([batch] * 4)[3].stream(), 1)
    idle = stack.worker("--slots", "16", "--step", "0.02")
    wait_until(lambda: redis_server.redis.zcard(f"{stack.prefix}:loads:{MODEL}") == 2)
    jobs = [stack.client.submit(prompt="a", priority="interactive") for _ in range(6)]
    assert workers_of(stack.client, jobs) == {idle.name}
    assert "preempted" not in stack.client.models()[0].counts


def test_jobs_that_wait_for_a_killed_workers_cache_move_on(stack, redis_server):
    pair = {worker.name: worker for worker in (stack.worker(), stack.worker())}
    wait_until(lambda: redis_server.redis.zcard(f"{stack.prefix}:loads:{MODEL}") == 2)
    request = {"prompt": "A document. " * 200}
    [home] = {stack.client.submit(request).result().runs[0].worker for _ in range(6)}
    pair.pop(home).kill()
    assert workers_of(stack.client, [stack.client.submit(request) for _ in range(3)]) == set(pair)
