"""Workers and engine processes of real vLLM that are killed or frozen."""

import signal

import psutil
import pytest

from harness import models
from harness.processes import is_running, wait_until
from tests.support.streams import check_stream, take_tokens
from tests.support.webhooks import receiving

pytestmark = pytest.mark.engine
GREEDY = {"temperature": 0, "max_tokens": 60, "ignore_eos": True}


def descendants(worker):
    return psutil.Process(worker.pid).children(recursive=True)


def wait_until_gone(processes):
    assert processes
    wait_until(lambda: not any(map(is_running, processes)), timeout=10)


@pytest.fixture(scope="module")
def newcomer(real_stack):
    """Beside the shared worker: with a formatter and a webhook, and without its adapter."""
    with receiving() as receiver:
        hooks = {"webhooks": {"new-hook": receiver.url}, "webhook_secret": receiver.secret}
        worker = real_stack.real_worker(
            models.CHAT_MODEL,
            *models.CHAT_FLAGS,
            lease=3,
            formatters=["tests.support.formatters"],
            **hooks,
        )
        yield worker
        worker.kill()


def test_in_a_rolling_deploy_jobs_wait_for_the_worker_that_has_their_names(real_stack, newcomer):
    client, old = real_stack.client, real_stack.shared_worker
    brief = {"prompt": "a", "max_tokens": 1}
    for able, other, needs in (
        (old, newcomer, [{"model": models.ADAPTER}]),
        (newcomer, old, [{"formatter": "marks"}, {"webhook": "new-hook"}]),
    ):
        able.signal(signal.SIGSTOP)  # so that the other meets them all
        try:
            jobs = client.submit_many(brief | need for need in needs * 3)
            assert client.submit(brief).result(60).runs[-1].worker == other.name
            assert {job.status() for job in jobs} == {"queued"}
        finally:
            able.signal(signal.SIGCONT)
        assert {job.result(60).runs[-1].worker for job in jobs} == {able.name}


def test_kill_9_mid_stream_gives_the_undisturbed_text(real_stack, newcomer):
    client, survivor, victim = real_stack.client, real_stack.shared_worker, newcomer
    requests = [
        GREEDY | {"prompt": "Once upon a time", "outputs": ["logprobs", "cumulative_logprob"]},
        GREEDY | {"messages": [{"role": "user", "content": "Count to 30."}], "stop": "the end"},
        GREEDY | {"prompt": "😀 😀 😀 😀 😀 😀", "formatter": "json"},
        GREEDY | {"prompt": "The planets are", "frequency_penalty": 1},
    ]
    undisturbed = [job.result() for job in client.submit_many(requests)]
    survivor.signal(signal.SIGSTOP)  # so that the victim gets them all
    try:
        jobs = client.submit_many(requests)
        streams = [job.stream(timeout=120) for job in jobs]
        seen = [take_tokens(stream, 5) for stream in streams]
        children = descendants(victim)
        victim.signal(signal.SIGKILL)
    finally:
        survivor.signal(signal.SIGCONT)
    wait_until_gone(children)

    for job, start, stream, expected in zip(jobs, seen, streams, undisturbed, strict=True):
        events, result = [*start, *stream], job.result()
        check_stream(events, result)
        assert "reset" not in {event.type for event in events}
        assert (result.text, result.formatted) == (expected.text, expected.formatted)
        assert result.choices[0].token_ids == expected.choices[0].token_ids
        assert (result.usage.total_tokens, result.attempts) == (expected.usage.total_tokens, 2)
    got, expected = jobs[0].result().choices[0], undisturbed[0].choices[0]
    assert got.cumulative_logprob == pytest.approx(expected.cumulative_logprob, abs=0.01)
    assert [e.offset for e in got.logprobs] == [e.offset for e in expected.logprobs]


@pytest.mark.parametrize("signum", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_lost_engine_hands_its_jobs_back_and_ends_the_worker(stack, signum):
    worker = stack.real_worker(models.CHAT_MODEL, *models.TINY_FLAGS, hang_timeout=5)
    jobs = stack.client.submit_many([{"prompt": "MARKER", "ignore_eos": True}] * 3)
    for job in jobs:
        take_tokens(job.stream(timeout=60), 3)
    children = descendants(worker)
    [core] = [child for child in children if "EngineCor" in child.name()]
    core.send_signal(signum)
    assert worker.wait(60) == 1
    assert [job.status() for job in jobs] == ["queued"] * 3
    wait_until_gone(children)
    assert "MARKER" not in worker.log


def test_one_hung_rank_of_several_is_noticed(stack):
    flags = [*models.TINY_FLAGS, "--data-parallel-size", "2", f"--kv-cache-memory-bytes={2**28}"]
    worker = stack.real_worker(models.CHAT_MODEL, *flags, hang_timeout=3)
    jobs = stack.client.submit_many([{"prompt": "Go", "ignore_eos": True, "max_tokens": 8000}] * 8)
    for job in jobs:
        take_tokens(job.stream(timeout=60), 3)
    frozen, _ = [child for child in descendants(worker) if "EngineCor" in child.name()]
    frozen.send_signal(signal.SIGSTOP)
    assert worker.wait(60) == 1
    assert "the engine is hung" in worker.log
    assert [job.status() for job in jobs] == ["queued"] * 8  # the other rank was still at work
