"""CPU time for each token outside the engine core, at the token rate of a GPU."""

from functools import partial

from benchmarks import loads
from benchmarks.bench import Meter
from benchmarks.engines import ONE_LAYER
from benchmarks.peers.recipe import Recipe

ENGINES = [ONE_LAYER]
STREAMS = 256


def run(bench):
    recipe = Recipe(bench, "--pool=threads", f"--concurrency={STREAMS}")
    site, server = bench.engines.pair(ONE_LAYER)

    async def cost(pids, stream_all, random):
        load = loads.completions(random, STREAMS, 16, bench.size(128, 8), stream=True)
        with Meter(*pids) as meter:
            tokens = await stream_all(load)
        return meter.cpu_us / loads.check_tokens(load, tokens), tokens / meter.seconds

    async def through_celery(load):
        return recipe.stream_all("proxy", load, server.url)

    sides = bench.measure(
        partial(cost, [site.worker.pid, site.redis_pid], site.queue.send_all),
        partial(cost, [recipe.worker.pid, recipe.site.redis_pid, server.pid], through_celery),
        partial(cost, [server.pid], server.send_all),
    )
    (costs, rates), celery, serve = (zip(*side, strict=True) for side in sides)
    peers = [("Celery threads on vllm serve", *celery, 2), ("vllm serve", *serve, 1)]
    for name, peer_costs, peer_rates, target in peers:
        label = "CPU per token outside the engine core"
        bench.add(label, "µs", costs, name, peer_costs, target=target)
        bench.add(f"{STREAMS} streams, one-layer model", "tokens/s", rates, name, peer_rates)
