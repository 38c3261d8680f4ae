"""A Redis that refuses one job's writes, or all of tokenq."""

import pytest

from harness.processes import free_port, wait_until
from harness.redis_server import RedisServer
from tests.support.outages import LiveReader, loaded_once, runs_a_job
from tokenq import Client, JobFailed, RedisUnavailable

DAMAGE = {
    "a log that is no stream": lambda redis, log: redis.set(log, "x"),
    "a log that takes no more": lambda redis, log: redis.execute_command("XSETID", log, "99999-0"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_job_that_cannot_be_written_fails_alone(stack, redis_server, damage):
    worker = stack.worker()
    neighbour = LiveReader(stack.client, "neighbour", 400).wait_for_more()
    job = stack.client.submit(prompt="damaged", max_tokens=100_000)
    log = f"{stack.prefix}:log:{job.id}"
    wait_until(lambda: redis_server.redis.xlen(log) > 2)
    DAMAGE[damage](redis_server.redis, log)
    with pytest.raises(JobFailed) as error:
        job.result(timeout=60)
    assert error.value.result.error.code == "storage_error"
    assert neighbour.check().attempts == 1
    assert runs_a_job(stack.client)
    assert loaded_once(worker)


def test_a_record_that_is_no_hash_holds_up_nobody(stack, redis_server):
    worker = stack.worker()
    neighbour = LiveReader(stack.client, "neighbour", 400).wait_for_more()
    job = stack.client.submit(prompt="damaged", max_tokens=100_000)
    next(job.stream())
    redis_server.redis.set(f"{stack.prefix}:job:{job.id}", "x")
    assert neighbour.check().attempts == 1
    worker.wait_for(lambda: worker.report().jobs == 0)
    assert "lost Redis" not in worker.log


@pytest.mark.parametrize("has_slots", [False, True])
def test_cluster_mode_is_named(tmp_path, has_slots):
    options = "--cluster-enabled", "yes", "--cluster-port", free_port()
    with RedisServer(tmp_path, *options) as server:
        if has_slots:
            server.redis.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
            wait_until(lambda: "state:ok" in str(server.redis.execute_command("CLUSTER", "INFO")))
        for db in "01":
            refused = pytest.raises(RedisUnavailable, match="in cluster mode, which")
            with Client(server.url[:-1] + db) as client, refused:
                client.submit(prompt="a")
