"""The first token of a chat while a backlog of ten times the engine's capacity waits."""

import asyncio
from functools import partial
from statistics import mean

from benchmarks import loads
from benchmarks.bench import Meter
from benchmarks.engines import CACHE_BLOCKS, SMALL_CACHE
from harness.processes import wait_until

ENGINES = [SMALL_CACHE]


def run(bench):
    site, server = bench.engines.pair(SMALL_CACHE)

    def backlog(random, **fields):
        """Each job takes one block of the cache. One engine's worth runs and ten wait."""
        lengths = [random.randint(*bench.size((32, 112), (4, 8))) for _ in range(11 * CACHE_BLOCKS)]
        return [loads.exactly(length, prompt=loads.text(random, 8), **fields) for length in lengths]

    async def first_tokens(driver, random, **fields):
        """The mean wait of chats that arrive at random moments, in milliseconds."""

        async def chat(request):
            with Meter() as meter:
                await driver.first_token(request)
            return meter.seconds * 1e3

        chats = []
        for request in loads.completions(random, bench.size(8, 2), 16, 1, **fields):
            await asyncio.sleep(random.uniform(0.2, 0.7))
            chats.append(asyncio.create_task(chat(request)))
        return mean(await asyncio.gather(*chats))

    async def ours(random):
        jobs = await site.queue.client.submit_many(backlog(random, priority="batch", stream=False))
        await jobs[0].result()
        wait = await first_tokens(site.queue, random, priority="interactive")
        for job in reversed(jobs):
            await job.cancel()
        wait_until(lambda: not site.worker.report().jobs)
        return wait

    async def peer(backlog_priority, random):
        requests = backlog(random, priority=backlog_priority)
        tasks = [asyncio.create_task(server.send(request)) for request in requests]
        await tasks[0]
        wait = await first_tokens(server, random)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await server.send(requests[0] | {"max_tokens": 1})  # last in line: the engine is empty
        return wait

    add = partial(bench.add, "First token during a backlog", "ms")
    waits, peer_waits = bench.measure(ours, partial(peer, 1))
    add(waits, "vllm serve with priorities", peer_waits, target=2)
    # With equal priorities, vLLM's priority policy is its default: first come, first served.
    waits, peer_waits = bench.measure(ours, partial(peer, 0), long=True)
    add(waits, "vllm serve", peer_waits, target=10)
