"""Readers against Redis's own limits."""

import asyncio
import signal
import sys
from contextlib import closing

import pytest

from harness.processes import Process, wait_until
from harness.stack import MODEL
from tests.support.outages import both_clients, runs_a_job
from tests.support.streams import check_stream
from tokenq import following
from tokenq_schemas.errors import RedisUnavailable
from tokenq_schemas.settings import Settings
from tokenq_store.redis.scripts import Call
from tokenq_store.redis.subscription import Subscription
from tokenq_worker.engines.fake import expected_text

pytestmark = pytest.mark.slow

READER = """
import sys
from tokenq import Client
for event in Client().job(sys.argv[1]).stream(timeout=120):
    print(event.seq, flush=True)
"""


def test_readers_that_pause_outlive_a_small_pubsub_buffer(own_redis, own_stack):
    admin = own_redis.redis
    admin.config_set("client-output-buffer-limit", "pubsub 64kb 0 0")
    own_stack.client.register_model(MODEL)
    # Enough to fill the kernel's socket buffers too.
    job = own_stack.client.submit(prompt="long", max_tokens=8000, logprobs=20)
    argv = sys.executable, "-c", READER, job.id
    frozen = own_stack.own(Process(argv, own_stack.folder / "reader.log", own_stack.env()))
    frozen.wait_for(admin.pubsub_channels, 60)
    frozen.signal(signal.SIGSTOP)
    own_stack.worker("--step", "0")

    with both_clients(own_stack) as clients:
        streams = [client.job(job.id).stream(timeout=60) for client in clients]
        firsts = [next(stream) for stream in streams]
        result = job.result(timeout=120)
        for first, stream in zip(firsts, streams, strict=True):
            check_stream(events := [first, *stream], result)
    assert "output buffer limits" in own_redis.process.log
    frozen.signal(signal.SIGCONT)
    assert frozen.wait(120) == 0
    assert frozen.log.split() == [str(event.seq) for event in events]


def subscriptions(server):
    return len(server.redis.pubsub_channels("*:events:*"))


def open_stream(job):
    stream = job.stream(timeout=120)
    assert next(stream).type == "started"
    return stream


def test_abandoned_and_held_streams_share_a_few_connections(own_redis, own_stack):
    own_redis.redis.config_set("maxclients", 50)
    own_stack.worker("--step", "600", "--slots", "600")
    client = own_stack.client
    jobs = client.submit_many({"prompt": f"{n}"} for n in range(600))

    for job in jobs[100:]:
        open_stream(job)  # and never closed
    held = [open_stream(job) for job in jobs[:100]]
    wait_until(lambda: subscriptions(own_redis) == 100)
    assert client.submit(prompt="more").status() in ("queued", "running")
    for stream in held:
        stream.close()
    wait_until(lambda: subscriptions(own_redis) == 0)

    async def read_at_once():
        async with own_stack.async_client() as other:

            async def start(job):
                stream = other.job(job.id).stream(timeout=120)
                assert (await anext(stream)).type == "started"
                return stream

            held = (await asyncio.gather(*map(start, jobs)))[:100]
            await asyncio.to_thread(wait_until, lambda: subscriptions(own_redis) == 100)
            await other.submit(prompt="more")
            for job, stream in zip(jobs, held, strict=False):
                await other.job(job.id).stop()
                assert [event.type async for event in stream] == ["done"]
            await asyncio.to_thread(wait_until, lambda: subscriptions(own_redis) == 0)

    asyncio.run(read_at_once())
    assert own_redis.redis.info()["rejected_connections"] == 0


def test_with_no_connection_left_a_reader_polls_and_a_new_client_is_told(own_redis, own_stack):
    worker = own_stack.worker()
    with closing(own_stack.new_client()) as first:
        assert runs_a_job(first)
    own_redis.redis.config_set("maxclients", 1)
    job = own_stack.client.submit(prompt="polled")

    def refusal():
        with pytest.raises(RedisUnavailable) as error:
            own_stack.new_client().models()
        return str(error.value)

    # Redis closes the connection as it says why, so the reason does not always arrive.
    wait_until(lambda: "maxclients" in refusal())
    assert "".join(job.stream_text(timeout=60)) == expected_text("polled")
    assert worker.alive


def follow_without_redis(workers, **settings):
    """A reader that has been given `started` from the log, and its subscription."""
    subscription = Subscription("events", lambda: None)
    reader = following.events("job", 0, None, Settings(**settings))
    next(reader)
    reader.send(subscription)
    started = '{"job_id":"job","seq":1,"type":"started"}'
    assert reader.send([0, MODEL, workers, [started], 0]).seq == 1
    return reader, subscription


DELTA = '{"job_id":"job","seq":2,"type":"delta","index":0,"text":"a","token_ids":[1]}'


def test_a_live_event_is_proof_of_a_worker():
    # Just after an outage, Redis knows of no worker.
    reader, subscription = follow_without_redis(workers=0, worker_patience=1e-9)
    subscription.put(DELTA)
    assert next(reader).seq == 2
    assert next(reader) == following.Wait(None)


def test_after_a_reconnect_the_log_is_checked_before_live_events_are_trusted():
    reader, subscription = follow_without_redis(workers=1)
    subscription.poke()
    subscription.put(DELTA)  # which may belong to another run, if Redis lost the claim
    assert isinstance(next(reader), Call)
