"""Who gets the real engine's next slot."""

from harness.processes import wait_until
from tests.support.streams import check_stream, take_tokens

LONG = {"prompt": "Once", "max_tokens": 1000, "ignore_eos": True}


def test_a_wide_batch_job_gives_way_once_and_keeps_its_tokens(real_stack):
    client = real_stack.client
    wide = client.submit(LONG, n=80, priority="batch")
    stream = wide.stream(timeout=120)
    events = take_tokens(stream, 64)
    for _ in range(3):
        assert client.submit(prompt="Hello", max_tokens=2).result(timeout=120).text
    assert wide.stop() == "stopped"
    check_stream([*events, *stream], wide.result())
    assert [run.moved for run in wide.info().runs] == ["preempted", None]


def test_another_tenants_job_passes_those_that_wait_in_the_engine(real_stack):
    client = real_stack.client
    flood = client.submit_many([LONG | {"tenant": "flood"}] * 200)
    try:
        take_tokens(flood[63].stream(timeout=120), 1)
        job = client.submit(prompt="Hello", max_tokens=2, tenant="other")
        flood[0].cancel()  # which makes room on the worker
        wait_until(lambda: job.status() != "queued")
        flood[1].cancel()  # and this in the engine
        assert job.result(timeout=120).usage.completion_tokens
        assert flood[70].info().timings.first_token is None
    finally:
        for job in reversed(flood):
            job.cancel()
