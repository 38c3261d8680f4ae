"""Workers and scripted engines that die, hang, freeze or are told to stop."""

import json
import signal

import pytest

from harness.processes import wait_until
from tests.support.streams import check_stream, take_tokens
from tokenq import JobFailed, StreamReset
from tokenq_worker.engines.fake import LOGPROB, expected_text

pytestmark = pytest.mark.slow
SLOW = ("--step", "0.05")
ENDLESS = 10**5


def whole(job):
    events, result = list(job.stream(timeout=60)), job.result()
    check_stream(events, result)
    return [event.type for event in events], result


def test_streams_carry_on_after_kill_9(stack):
    first = stack.worker(*SLOW, lease=2)
    common = {"prompt": "a", "max_tokens": 400}
    plain, rich, sampled, changed, formatted, quiet = jobs = stack.client.submit_many(
        [
            common,
            common | {"n": 2, "echo": True, "outputs": ["logprobs", "cumulative_logprob"]},
            common | {"prompt": "!random", "presence_penalty": 1},
            common | {"prompt": "!swapped", "formatter": "json"},
            common | {"formatter": "json"},
            common | {"stream": False},
        ]
    )
    live = plain.stream(timeout=60)
    seen = take_tokens(live, 5)
    take_tokens(changed.stream(), 5)
    first.kill()
    stack.worker(lease=2)

    check_stream([*seen, *live], plain.result())
    for job in jobs:
        types, result = whole(job)
        assert ("reset" in types, result.attempts) == (job is changed, 2)
    for job in (plain, formatted, quiet):
        assert job.result().text == expected_text("a", 400)
    for job in (changed, formatted):
        assert json.loads(job.result().formatted) == {"generated_text": job.result().text}
    for index, choice in enumerate(rich.result().choices):
        assert choice.text == "a" + expected_text("a", 400, index)
        assert (len(choice.logprobs), choice.cumulative_logprob) == (400, 400 * LOGPROB)
    assert (rich.result().usage.prompt_tokens, rich.result().usage.completion_tokens) == (1, 800)
    assert "".join(sampled.stream_text()) == sampled.result().text
    with pytest.raises(StreamReset):
        list(changed.stream_text())


def test_a_long_job_runs_once_and_a_frozen_worker_writes_nothing(stack):
    frozen = stack.worker(*SLOW, lease=2)
    job = stack.client.submit(prompt="!random", max_tokens=ENDLESS)
    stream = job.stream(timeout=60)
    events = take_tokens(stream, 1)
    other = stack.worker(*SLOW, lease=2)
    events += take_tokens(stream, 100)  # five seconds: more than two leases
    assert job.info().attempts == 1

    frozen.signal(signal.SIGSTOP)
    wait_until(lambda: other.report().jobs == 1)
    frozen.signal(signal.SIGCONT)
    wait_until(lambda: getattr(frozen.report(), "jobs", None) == 0)
    events += take_tokens(stream, 20)
    job.stop()
    check_stream([*events, *stream], job.result())
    assert job.result().attempts == 2
    assert frozen.alive


def test_restarts_cost_no_attempts(stack):
    stack.client.register_model("scripted")
    prompts = [f"p{n}" for n in range(500)]
    jobs = stack.client.submit_many({"prompt": prompt, "max_tokens": 20} for prompt in prompts)
    # Started together, to save time; each stops as soon as it holds jobs.
    for _ in range(5):
        pair = [stack.worker(*SLOW, "--slots", "8", grace=0, lease=5, wait=False) for _ in range(2)]
        for worker in pair:
            worker.wait_for(lambda worker=worker: getattr(worker.report(), "jobs", 0))
            worker.signal(signal.SIGTERM)
        assert [worker.wait() for worker in pair] == [0, 0]
    assert stack.client.models()[0].counts["shutdown"] > 0
    stack.worker()
    for prompt, job in zip(prompts, jobs, strict=True):
        _, result = whole(job)
        assert (result.text, result.attempts) == (expected_text(prompt, 20), 1)


def test_draining_finishes_short_jobs_takes_no_new_ones_and_can_be_hurried(stack):
    worker = stack.worker(*SLOW, grace=999)
    short, long = stack.client.submit_many({"prompt": "a", "max_tokens": n} for n in (30, ENDLESS))
    take_tokens(long.stream(), 1)
    worker.signal(signal.SIGTERM)
    worker.wait_for_phase("draining")
    late = stack.client.submit(prompt="a", priority="interactive")
    assert short.result().status == "completed"
    worker.signal(signal.SIGTERM)
    assert worker.wait() == 0
    assert (long.status(), long.info().attempts, late.info().attempts) == ("queued", 1, 0)
    assert stack.client.models()[0].workers == []


def test_a_hung_engine_gives_its_jobs_back(stack):
    worker = stack.worker(hang_timeout=1, lease=5)
    good = stack.client.submit_many([{"prompt": "a", "max_tokens": ENDLESS}] * 2)
    jobs = [*good, stack.client.submit(prompt="!hang:3")]
    assert worker.wait() == 1
    assert [job.status() for job in jobs] == ["queued"] * 3
    assert "hung" in worker.log


def test_a_job_that_kills_engines_fails_and_its_neighbours_do_not(stack):
    stack.client.register_model("scripted")
    prompts = ["a", "b", "!die:2", "c", "d", "e"]
    jobs = stack.client.submit_many({"prompt": prompt, "max_tokens": 50} for prompt in prompts)
    for _ in range(5):
        assert stack.worker(wait=False).wait() == 1
    stack.worker()
    with pytest.raises(JobFailed, match="died 5 times") as caught:
        jobs.pop(2).result()
    assert (caught.value.result.error.code, caught.value.result.attempts) == ("crashed", 5)
    assert [whole(job)[1].text for job in jobs] == [expected_text(p, 50) for p in "abcde"]
