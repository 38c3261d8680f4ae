"""Batches through `/v1/batches` on real vLLM: beside `vllm run-batch`, and with equal rows."""

import io
import signal
import time
from functools import partial

from benchmarks import backlog
from benchmarks.bench import Meter
from benchmarks.engines import SMALL_CACHE
from harness.gateway import Gateway

ENGINES = [SMALL_CACHE]
COPIES = 4


def through_http(api, source, target, poll=0.05):
    """As a program written for OpenAI does it, from the upload to the download's last byte."""
    file = api.files.create(file=source, purpose="batch")
    batch = api.batches.create(
        input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h"
    )
    while batch.status in ("validating", "in_progress", "finalizing"):
        time.sleep(poll)
        batch = api.batches.retrieve(batch.id)
    if batch.status != "completed" or batch.error_file_id:
        raise RuntimeError(f"the batch went wrong: {batch}")
    with api.files.with_streaming_response.content(batch.output_file_id) as response:
        target.writelines(response.iter_bytes())
    return batch


def run(bench):
    site = bench.engines.worker(SMALL_CACHE)
    archiver, gateway = site.stack.archiver(), Gateway(site.stack)
    api = gateway.openai()

    def over_http(lines):
        with Meter() as meter:
            through_http(api, io.BytesIO(lines), output := io.BytesIO())
        return output.getvalue(), meter.seconds

    def with_copies(copies, random):
        count = bench.size(400, 8) // copies
        requests = backlog.shuffled(backlog.unrelated, count, random) * copies
        random.shuffle(requests)
        return requests

    load = partial(backlog.shuffled, backlog.retrieval, backlog.documents(bench))
    sides = over_http, partial(backlog.vllm_command, bench)
    ours, peer = bench.measure(*(partial(backlog.file_rate, load, s) for s in sides), long=True)
    bench.add("Backlog, retrieval, /v1/batches", "jobs/s", ours, "vllm run-batch", peer, target=2.5)

    loads = (partial(with_copies, copies) for copies in (COPIES, 1))
    ours, peer = bench.measure(
        *(partial(backlog.file_rate, one, over_http) for one in loads), long=True
    )
    bench.add("Each row four times", "rows/s", ours, "distinct rows", peer, target=3.5)

    for process in (gateway, archiver):  # the site may serve a later benchmark
        process.signal(signal.SIGTERM)
        process.wait()
    site.client.forget_archive()
