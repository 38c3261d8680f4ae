"""The gateway beside `vllm serve`, as `vllm bench serve` sees them, and with many open streams."""

import asyncio
from contextlib import aclosing
from functools import partial

import psutil

from benchmarks import loads
from benchmarks.engines import ONE_LAYER, REAL
from benchmarks.peers.bench_serve import bench_serve
from tokenq_worker.engine import default_environment

ENGINES = [REAL, ONE_LAYER]


def run(bench):
    open_streams(bench)
    client = bench.child(**default_environment(), no_proxy="127.0.0.1")
    against_serve(bench, client, "real model", REAL, 32, bench.size(64, 4))
    against_serve(bench, client, "one-layer model", ONE_LAYER, 256, bench.size(128, 8))


def against_serve(bench, client, name, engine, streams, tokens):
    site, server = bench.engines.pair(engine)
    sides = site.gateway(), server

    def figure(key, prompts, at_once, tokens, http, random):
        arguments = ["--base-url", http.url, "--model", engine.model, "--temperature=0"]
        arguments += ["--dataset-name=random", "--seed", random.randrange(2**31)]
        arguments += ["--input-len=16", "--output-len", tokens]
        arguments += ["--num-prompts", prompts, "--max-concurrency", at_once]
        result = client.submit(bench_serve, *arguments).result()
        loads.check_tokens([loads.exactly(tokens)] * prompts, result["total_output_tokens"])
        return result[key]

    def measure(*load):
        return bench.measure(*(partial(figure, *load, http) for http in sides))

    ours, peer = measure("output_throughput", streams, streams, tokens)
    label = f"Gateway, {name}, {streams} streams"
    bench.add(label, "tokens/s", ours, "vllm serve", peer, target=0.97)
    ours, peer = measure("median_ttft_ms", bench.size(20, 3), 1, 2)
    bench.add(f"Gateway, {name}, idle first token", "ms", ours, "vllm serve", peer, target=1 / 1.1)


def open_streams(bench):
    streams = bench.size(5000, 200)

    async def hold(site, gateway, random):
        process = psutil.Process(gateway.pid)
        before = process.memory_info().rss
        flowing = asyncio.Barrier(streams + 1)
        opening = asyncio.Semaphore(1024)  # within the listen backlog

        async def read(request):
            async with aclosing(gateway.stream(request)) as chunks:
                async with opening:
                    await anext(chunks)
                await flowing.wait()
                await anext(chunks)
                await flowing.wait()

        async with asyncio.timeout(120), asyncio.TaskGroup() as group:
            for request in loads.completions(random, streams, 16, 1000):
                group.create_task(read(request))
            await flowing.wait()
            ports = [link.raddr.port for link in process.net_connections() if link.raddr]
            memory = process.memory_info().rss - before
            await flowing.wait()
        return ports.count(site.server.port), memory / streams / 1024

    def once(random):
        with bench.site() as site:
            site.stack.worker("--step", "1", "--slots", streams)
            return bench.wait(hold(site, site.gateway(), random))

    [figures] = bench.measure(once, long=True)
    connections, memory = zip(*figures, strict=True)
    label = f"One gateway, {streams:,} open streams"
    bench.add(f"{label}: connections to Redis", "connections", connections, target=20)
    bench.add(f"{label}: memory for each", "KiB", memory)
