"""Redis restarts, drops connections and pauses. `sleep` here is the length of a fault."""

import asyncio
import signal
import time
from contextlib import contextmanager

import pytest

from harness.processes import wait_until
from harness.stack import MODEL
from tests.support.outages import (
    LiveReader,
    answers_ping,
    both_clients,
    complaints,
    loaded_once,
    runs_a_job,
)
from tests.support.streams import check_stream
from tokenq_schemas.errors import RedisUnavailable
from tokenq_worker.engines.fake import expected_text

pytestmark = pytest.mark.slow


def restart_three_times(server):
    for _ in range(3):
        server.kill()
        time.sleep(0.3)
        server.start()
        time.sleep(0.3)


def test_three_restarts_idle_and_then_three_mid_stream(own_redis, own_stack):
    worker = own_stack.worker("--step", "0.01")
    restart_three_times(own_redis)
    assert runs_a_job(own_stack.client)

    with both_clients(own_stack) as clients:
        readers = [LiveReader(c, f"job {n}", 200).wait_for_more() for n, c in enumerate(clients)]
        restart_three_times(own_redis)
        assert [reader.check().attempts for reader in readers] == [1, 1]
    assert runs_a_job(own_stack.client)
    assert answers_ping(own_redis.url, worker)
    assert loaded_once(worker)
    assert len(complaints(worker)) <= 6 * 3
    assert "Traceback" not in worker.log


def test_dropped_connections_leave_no_gap(own_redis, own_stack):
    worker = own_stack.worker("--step", "0.005")
    with both_clients(own_stack) as clients:
        readers = [LiveReader(client, f"job {n}", 200) for n, client in enumerate(clients * 4)]
        for reader in readers[-4:]:
            reader.wait_for_more()
            own_redis.drop_connections()
        for reader in readers:
            reader.check()
        assert all(map(runs_a_job, clients))
    assert loaded_once(worker)


@contextmanager
def client_pause(server):
    server.redis.client_pause(60_000, all=False)
    yield
    server.redis.client_unpause()


def test_pauses_longer_than_the_lease_move_no_job(own_redis, own_stack):
    # Calls time out and are repeated, and a frozen Redis runs every copy when it wakes.
    url = own_redis.url + "?socket_timeout=1"
    workers = [own_stack.worker("--step", "0.01", lease=3, redis_url=url, wait=False) for _ in "ab"]
    for worker in workers:
        worker.wait_for_phase("ready")
    for pause in (own_redis.frozen(), client_pause(own_redis)):
        readers = [LiveReader(own_stack.client, f"job {n}", 150) for n in range(4)]
        for reader in readers:
            reader.wait_for_more(2)
        with pause:
            time.sleep(3.2)
        assert [reader.check().attempts for reader in readers] == [1] * 4
    assert all(loaded_once(worker) and answers_ping(own_redis.url, worker) for worker in workers)


def test_an_outage_is_logged_once_and_its_output_sent_as_one_event(own_redis, own_stack):
    worker = own_stack.worker("--step", "0.01", "--slots", "4", lease=5)
    readers = [LiveReader(own_stack.client, f"job {n}", 100) for n in range(6)]
    readers[0].wait_for_more(2)
    own_redis.kill()
    worker.wait_for(lambda: "lost Redis" in worker.log)
    time.sleep(1)
    assert len(complaints(worker)) <= 4
    own_redis.start()
    for reader in readers:
        reader.check()
    assert min(len(reader.events) for reader in readers) < 100
    worker.wait_for(lambda: "Redis is back" in worker.log)

    own_redis.kill()
    worker.signal(signal.SIGTERM)
    assert worker.wait(60) == 0


def test_sigterm_while_redis_is_frozen(own_redis, own_stack):
    url = own_redis.url + "?socket_timeout=0.5"
    worker = own_stack.worker("--step", "0.05", lease=1, grace=0, redis_url=url)
    reader = LiveReader(own_stack.client, "long", 1000).wait_for_more()
    with own_redis.frozen():
        worker.signal(signal.SIGTERM)
        assert worker.wait(60) == 0
    assert "when their leases run out" in worker.log
    own_stack.worker("--step", "0", lease=2)
    reader.check()


def test_a_call_gives_up_after_its_patience_and_the_client_still_works(
    own_redis, own_stack, connect
):
    client = connect(own_stack, call_patience=0.2, read_patience=0.2)
    client.register_model(MODEL)
    job = client.submit(prompt="waits")
    own_redis.kill()
    with pytest.raises(RedisUnavailable, match=f"127.0.0.1:{own_redis.port}.* does not answer"):
        client.submit(prompt="refused")
    with pytest.raises(RedisUnavailable):
        next(job.stream())
    own_redis.start()
    assert job.status() == "queued"


def test_a_job_runs_though_nothing_wakes_its_worker(own_redis, own_stack):
    worker = own_stack.worker()
    loads = f"{own_stack.prefix}:loads:{MODEL}"
    wait_until(lambda: own_redis.redis.exists(loads))
    worker.signal(signal.SIGSTOP)
    own_redis.redis.delete(loads)
    job = own_stack.client.submit(prompt="unheard")
    worker.signal(signal.SIGCONT)
    assert job.result(timeout=60).text == expected_text("unheard")


def test_a_job_whose_log_vanishes_starts_again(own_redis, own_stack):
    worker = own_stack.worker("--step", "0.01")
    job = own_stack.client.submit(prompt="evicted", max_tokens=100)
    log = f"{own_stack.prefix}:log:{job.id}"
    wait_until(lambda: own_redis.redis.xlen(log) > 3)
    own_redis.redis.delete(log)
    result = job.result(timeout=60)
    assert result.text == expected_text("evicted", 100)
    check_stream(list(job.stream()), result)
    assert len(complaints(worker)) <= 1


def test_a_worker_registers_again_with_a_redis_that_lost_everything(own_redis, own_stack):
    worker = own_stack.worker("--step", "0.01", lease=2)
    next(own_stack.client.submit(prompt="lost", max_tokens=10_000).stream(timeout=60))
    own_redis.redis.flushall()
    own_redis.redis.script_flush()
    worker.wait_for(lambda: getattr(worker.report(), "jobs", None) == 0)
    assert runs_a_job(own_stack.client)


async def test_a_call_can_be_cancelled_at_any_moment(stack):
    async with stack.async_client() as client:

        async def call_again_and_again():
            for _ in range(1000):
                await client.models()

        for turns in range(60):
            task = asyncio.create_task(call_again_and_again())
            for _ in range(turns):
                await asyncio.sleep(0)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
