"""Redis cannot write its append-only file. `sleep` here is the length of the fault."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.gateway import Gateway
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
from tokenq import RedisUnavailable, WaitTimeout
from tokenq_worker.engines.fake import expected_text

pytestmark = pytest.mark.slow


def subscribers(server):
    return {client["id"] for client in server.redis.client_list("pubsub")}


def test_a_full_disk_is_a_pause(own_redis, own_stack):
    worker = own_stack.worker("--step", "0.01", lease=2)
    old = own_stack.client.submit(prompt="old")
    result, http = old.result(timeout=60), Gateway(own_stack).http
    impatient = own_stack.new_client(worker_patience=1)
    with both_clients(own_stack) as clients:
        readers = [LiveReader(c, f"job {n}", 300).wait_for_more() for n, c in enumerate(clients)]
        waited_for = impatient.results([impatient.submit(prompt="waited for", max_tokens=300)])
        pool = ThreadPoolExecutor(1)
        with own_redis.disk_full():
            worker.wait_for(lambda: "cannot write to its disk" in worker.log)
            waiting = pool.submit(next, waited_for)
            for client in (*clients, own_stack.new_client()):
                assert client.job(old.id).result() == result
                check_stream(list(client.job(old.id).stream()), result)
            assert http.get(f"/v1/jobs/{old.id}").json()["status"] == "completed"
            listening = subscribers(own_redis)
            time.sleep(6)  # past the lease, the patience for a worker, and the readers' PING
            assert len(listening & subscribers(own_redis)) >= len(readers)  # they do not poll
        assert [reader.check().attempts for reader in readers] == [1, 1]
        assert waiting.result(60).text == expected_text("waited for", 300)
        assert all(map(runs_a_job, clients))
    assert loaded_once(worker)
    assert answers_ping(own_redis.url, worker)
    assert len(complaints(worker)) <= 4, worker.log
    assert "Traceback" not in worker.log


def test_whoever_gives_up_is_told_of_the_disk(own_redis, own_stack, connect):
    client = connect(own_stack, call_patience=0.1, read_patience=0)
    client.register_model(MODEL)
    job, overdue = client.submit(prompt="a"), client.submit(prompt="a", timeout=0.001)
    with own_redis.disk_full():
        for attempt in (lambda: client.submit(prompt="a"), job.result, lambda: next(job.stream())):
            with pytest.raises(RedisUnavailable, match="cannot write to its disk"):
                attempt()
        with pytest.raises(WaitTimeout, match="cannot write to its disk"):
            connect(own_stack).job(job.id).result(timeout=0.05)
        assert overdue.status() == "queued"
    assert own_stack.client.job(job.id).cancel() == "cancelled"
    assert overdue.status() == "expired"
