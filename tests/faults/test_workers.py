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


def test_jobs_that_advance_between_kills_are_never_suspects(stack):
    stack.client.register_model("scripted")
    jobs = stack.client.submit_many([{"prompt": "a", "max_tokens": ENDLESS}] * 20)
    streams = [job.stream(timeout=60) for job in jobs]
    for kill in range(7):
        worker = stack.worker("--step", "0.02", lease=1)
        wait_until(lambda k=kill: all(job.info().attempts == k + 1 for job in jobs))
        wait_until(lambda worker=worker: worker.report().jobs == 20)
        assert stack.client.submit(prompt="b", priority="interactive").result(timeout=30).text
        worker.kill()
    for job, stream in zip(jobs, streams, strict=True):
        assert job.stop() == "stopped"
        check_stream(list(stream), job.result())


def test_one_worker_tries_the_suspects_while_the_others_serve(stack):
    stack.client.register_model("scripted")
    suspects = stack.client.submit_many([{"prompt": "!hang:0"}] * 2)
    for _ in range(3):
        assert stack.worker(hang_timeout=0.2, lease=1, wait=False).wait() == 1
    stack.worker()
    wait_until(lambda: "running" in [job.status() for job in suspects])
    stack.worker()
    assert stack.client.submit(prompt="a").result(timeout=30).text == expected_text("a")
    assert sorted(job.status() for job in suspects) == ["queued", "running"]


def test_a_suspect_has_the_engine_to_itself_only_until_it_advances(stack):
    stack.client.register_model("scripted")
    suspect = stack.client.submit(prompt="a", max_tokens=ENDLESS)
    for _ in range(3):
        worker = stack.worker("--step", "600", lease=1, wait=False)
        worker.wait_for(lambda worker=worker: getattr(worker.report(), "jobs", 0))
        worker.kill()
    stack.worker(*SLOW, lease=1)
    take_tokens(suspect.stream(timeout=30), 1)
    assert stack.client.submit(prompt="b").result(timeout=30).text == expected_text("b")
    assert (suspect.status(), suspect.info().attempts) == ("running", 4)
