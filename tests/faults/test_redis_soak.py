"""Many jobs, then idle. Set TEST_SOAK_JOBS=20000 for the full size."""

import os

import psutil
import pytest

from harness.processes import wait_until
from tests.chaos.checker import leaked_keys

JOBS = int(os.environ.get("TEST_SOAK_JOBS", "4000"))
ROUNDS = 4
SLOTS = 32


@pytest.mark.slow
def test_memory_descriptors_threads_and_keys_level_off(own_redis, own_stack):
    worker = own_stack.worker("--step", "0", "--slots", SLOTS)
    process, client = psutil.Process(worker.pid), own_stack.new_client(result_ttl=600)
    memory = []
    for _ in range(ROUNDS):
        requests = (
            {"prompt": f"{n:>4} " * 5000, "max_tokens": 4 if n % 20 else 10**5, "timeout": 600}
            for n in range(JOBS // ROUNDS)
        )
        jobs = client.submit_many(requests)
        for job in jobs[::40]:
            job.cancel()
        for job in jobs[20::40]:
            next(job.stream(timeout=120))
            job.cancel()
        ends = [result.status for result in client.results(jobs, timeout=120)]
        assert ends == ["completed" if n % 20 else "cancelled" for n in range(len(jobs))]
        wait_until(lambda: worker.report().jobs == 0)
        memory.append(process.memory_info().rss)
        print(
            f"{memory[-1] / 1e6:.1f} MB, {process.num_fds()} fds, {process.num_threads()} threads"
        )

    # The allocator settles in steps. Keeping the 25 KB prompts would take 75 MB or more.
    assert memory[-1] - memory[0] < 40e6
    assert process.num_fds() < 50
    assert process.num_threads() < 8 * SLOTS
    assert leaked_keys(own_redis.redis, own_stack.prefix) == []
