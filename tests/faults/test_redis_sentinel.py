"""Failovers, with real Sentinels."""

import pytest

from harness.processes import wait_until
from harness.redis_server import SentinelGroup
from harness.stack import Stack
from tests.support.outages import LiveReader, answers_ping, both_clients, loaded_once, runs_a_job
from tokenq_schemas.events import EVENT

pytestmark = pytest.mark.slow


def start_replicated_jobs(group, clients):
    readers = [LiveReader(client, f"job {n}", 250) for n, client in enumerate(clients)]
    for reader in readers:
        reader.wait_for_more()
    written = group.master.redis.info()["master_repl_offset"]
    wait_until(lambda: group.replica.redis.info()["master_repl_offset"] >= written)
    return readers


def test_the_master_and_a_sentinel_are_killed_mid_stream(tmp_path):
    with SentinelGroup(tmp_path) as group, Stack(group.url, tmp_path) as stack:
        worker = stack.worker("--step", "0.005")
        with both_clients(stack) as clients:
            readers = start_replicated_jobs(group, clients)
            group.master.kill()
            wait_until(group.has_failed_over, 120)
            group.sentinels[0].kill()
            assert [reader.check().attempts for reader in readers] == [1, 1]
            assert all(map(runs_a_job, clients))
        assert runs_a_job(stack.new_client())
        assert answers_ping(group.url, worker)
        assert loaded_once(worker)


def test_writes_that_a_replaced_master_acknowledged_are_sent_again(tmp_path):
    with SentinelGroup(tmp_path, down_after=30) as group, Stack(group.url, tmp_path) as stack:
        worker = stack.worker("--step", "0.02")
        with both_clients(stack) as clients:
            readers = start_replicated_jobs(group, clients)
            # The replica falls behind, so the failover is sure to lose what readers have seen.
            group.master.redis.execute_command("ACL SETUSER default -psync -sync")
            group.master.redis.client_kill_filter(_type="replica")
            for reader in readers:
                reader.wait_for_more()
            group.sentinels[0].redis.sentinel_failover(group.NAME)
            assert [reader.check().attempts for reader in readers] == [1, 1]
            assert "Redis lost events; sending them again" in worker.log
            for reader in readers:
                log = group.replica.redis.xrange(f"{stack.prefix}:log:{reader.job.id}")
                assert [EVENT.validate_json(entry["event"]) for _, entry in log] == reader.events
            assert all(map(runs_a_job, clients))
        assert answers_ping(group.url, worker)
        assert loaded_once(worker)
