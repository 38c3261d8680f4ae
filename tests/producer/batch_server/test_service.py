"""What an archiver's batches may have in Redis together."""

import signal
import sys
from functools import partial

import pytest

from harness.processes import Process, wait_until
from tests.support.batches import check_output, lines, start, until

WITH_LITTLE_ROOM = """
from tokenq.batch_server import service
from tokenq.cli import main

service.MOST_ROWS, service.MOST_RUNNERS = 204, 4
main()
"""


@pytest.mark.slow
def test_batches_that_wait_share_the_room_also_after_a_takeover(sqlite_site):
    site, prompts, batches = sqlite_site, [f"row {n}" for n in range(150)], []

    def start_archiver():
        argv = [sys.executable, "-c", WITH_LITTLE_ROOM, "archiver"]
        return site.own(Process(argv, site.folder / "log", site.env(data_dir=site.folder)))

    def each_has(rows):
        jobs = [key.split("-")[-2] for key in site.jobs_in_redis()]
        assert len(jobs) <= 204
        return len(set(jobs)) == len(batches) and min(map(jobs.count, jobs)) >= rows

    def add_batch(share):
        batches.append(start(api, lines(prompts, max_tokens=1)))
        wait_until(partial(each_has, share))

    archiver, gateway = start_archiver(), site.gateway()
    wait_until(lambda: gateway.http.get("/v1/batches").is_success)
    api = gateway.openai()
    add_batch(150)
    add_batch(75)
    archiver.signal(signal.SIGTERM)
    archiver.wait()
    start_archiver()
    add_batch(50)
    add_batch(37)
    site.worker()
    for batch in batches:
        check_output(api, until(api, batch), prompts, tokens=1)
    assert (site.completed(), site.jobs_in_redis()) == (600, [])
