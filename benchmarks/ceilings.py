"""What one worker and one Redis can carry when the engine costs nothing, and start-up times."""

import signal
import subprocess
import sys
import time
from functools import partial

from benchmarks import loads
from benchmarks.bench import Meter
from benchmarks.engines import TOKENQ
from harness.stack import MODEL

ENGINES = []
_GPU_PACE = "0.02"  # seconds a step; slow enough that each token is an event of its own
_NO_REWRITES = "--auto-aof-rewrite-percentage", "0"


def run(bench):
    throughput(bench)
    memory(bench)
    depth(bench)
    start_up(bench)


def throughput(bench):
    flat_out, paced = bench.site(*_NO_REWRITES), bench.site(*_NO_REWRITES)
    workers = flat_out.stack.worker("--step", "0"), paced.stack.worker("--step", _GPU_PACE)

    async def rates(site, send, jobs, tokens, random):
        """Tokens for each second of wall time, and for each second of Redis's CPU time."""
        load = loads.completions(random, jobs, 32, tokens, stream=True)
        with Meter(site.redis_pid) as meter:
            total = loads.check_tokens(load, await send(load))
        return total / meter.seconds, total / meter.cpu_us * 1e6

    streams, read_streams, jobs = bench.measure(
        partial(rates, flat_out, flat_out.queue.send_batch, 256, bench.size(1000, 50)),
        partial(rates, paced, paced.queue.send_all, 256, bench.size(200, 30)),
        partial(rates, flat_out, flat_out.queue.send_batch, bench.size(5000, 500), 1),
    )
    bench.add("One worker, 256 streams", "tokens/s", [wall for wall, _ in streams])
    bench.add("One worker, jobs of one token", "jobs/s", [wall for wall, _ in jobs])
    bench.add("One Redis, streams with readers", "tokens/s", [cpu for _, cpu in read_streams])
    bench.add("One Redis, jobs of one token", "jobs/s", [cpu for _, cpu in jobs])
    for worker in workers:
        worker.kill()


def memory(bench):
    tokens = bench.size(256, 16)

    def bytes_per_job(random):
        site = bench.site()
        redis = site.server.redis

        def used():
            return sum(redis.memory_usage(key, samples=0) or 0 for key in redis.scan_iter()) / 256

        site.client.register_model(MODEL)
        load = loads.completions(random, 256, 256, tokens, stream=True)
        jobs = site.client.submit_many(load)
        waiting = used()
        worker = site.stack.worker("--step", _GPU_PACE)
        loads.check_tokens(load, sum(r.usage.completion_tokens for r in site.client.results(jobs)))
        worker.kill()
        ended = used()
        for log in redis.keys("tokenq:log:*"):
            redis.expire(log, 0)
        return waiting, ended, used()

    [figures] = bench.measure(bytes_per_job, long=True)
    stages = "waiting", "just ended", "after its log expires"
    for stage, sizes in zip(stages, zip(*figures, strict=True), strict=True):
        bench.add(f"Redis memory of a job of 256 + {tokens} tokens, {stage}", "bytes", sizes)


def depth(bench):
    def cost(site, client, queued, random):
        """Redis's CPU time for each job, while a producer keeps the queue this deep."""
        documents = [loads.text(random, 72) for _ in range(1000)]

        def top_up():
            [model] = client.models()
            missing = queued - model.queues["normal"].depth
            for done in range(0, missing, 50_000):
                chosen = random.choices(documents, k=min(missing - done, 50_000))
                client.submit_many(loads.exactly(1, prompt=document) for document in chosen)
            [model] = client.models()  # the worker has gone on meanwhile
            return model.counts.get("completed", 0)

        client.register_model(MODEL)
        top_up()
        worker = site.stack.worker("--step", "0")
        first = last = top_up()
        with Meter(site.redis_pid) as meter:
            while last - first < bench.size(5000, 500):
                assert worker.alive, worker.log
                time.sleep(0.05)
                last = top_up()
        worker.signal(signal.SIGTERM)
        worker.wait()
        return meter.cpu_us / (last - first)

    def side(queued):
        site = bench.site(*_NO_REWRITES)
        return partial(cost, site, site.stack.new_client(max_queued=2 * queued), queued)

    many = bench.size(1_000_000, 20_000)
    deep, shallow = bench.measure(side(many), side(1000))
    bench.add(
        f"Redis CPU per job, {many:,} queued", "µs", deep, "1,000 queued", shallow, target=0.8
    )


def start_up(bench):
    def milliseconds(argv, _):
        with Meter() as meter:
            subprocess.run(argv, check=True, stdout=subprocess.DEVNULL)
        return meter.seconds * 1e3

    python = sys.executable, "-c"
    commands = {
        "Python doing nothing": [*python, "pass"],
        "`import tokenq`": [*python, "import tokenq"],
        "`from tokenq import Client`": [*python, "from tokenq import Client"],
        "`tokenq --help`": [TOKENQ, "--help"],
    }
    sides = bench.measure(*(partial(milliseconds, argv) for argv in commands.values()))
    for name, figures in zip(commands, sides, strict=True):
        bench.add(f"Start-up: {name}", "ms", figures)
