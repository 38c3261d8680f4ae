"""The main path: streaming from a real engine, publishing tokens, and submitting."""

from functools import partial

from benchmarks import loads
from benchmarks.bench import Meter
from benchmarks.engines import REAL, START_SECONDS
from benchmarks.peers import publish_each
from benchmarks.peers.recipe import Recipe, celery_app

ENGINES = [REAL]


def run(bench):
    submitting(bench)
    worker_cpu(bench)
    real_engine(bench)


def real_engine(bench):
    recipe = Recipe(bench, "--pool=solo")
    loading = recipe.app.send_task("load", (REAL.model, REAL.flags))
    site = bench.engines.worker(REAL)
    loading.get(START_SECONDS)

    def requests(random):
        return loads.completions(random, 32, 16, bench.size(96, 4), stream=True)

    async def ours(random):
        load = requests(random)
        with Meter() as meter:
            tokens = await site.queue.send_all(load)
        return loads.check_tokens(load, tokens) / meter.seconds

    def bare(random):
        load = requests(random)
        tokens, seconds = recipe.app.send_task("bare", (load,)).get(START_SECONDS)
        return loads.check_tokens(load, tokens) / seconds

    def one_at_a_time(random):
        load = requests(random)[:2]
        with Meter() as meter:
            tokens = recipe.stream_all("generate", load)
        return loads.check_tokens(load, tokens) / meter.seconds

    rates, bare_rates, recipe_rates = bench.measure(ours, bare, one_at_a_time)
    add = partial(bench.add, "32 streams", "tokens/s", rates)
    add("bare AsyncLLM", bare_rates, target=0.97)
    add("Celery, one request at a time", recipe_rates, target=10)


def worker_cpu(bench):
    flags = ["--step", "0.01"]  # a GPU's pace, at which the writer need not merge deltas
    site, peer_site, child = bench.site(), bench.site(), bench.child()
    worker = site.stack.worker(*flags)

    def requests(random):
        return loads.completions(random, 256, 16, bench.size(256, 32), stream=True)

    async def ours(random):
        load = requests(random)
        with Meter(worker.pid) as meter:
            tokens = await site.queue.send_batch(load)
        return meter.cpu_us / loads.check_tokens(load, tokens)

    def peer(redis_url, random):
        load = requests(random)
        tokens, cpu_us = child.submit(publish_each.run, flags, load, redis_url).result()
        return cpu_us / loads.check_tokens(load, tokens)

    *costs, floors = bench.measure(ours, partial(peer, peer_site.server.url), partial(peer, None))
    net = [[cost - floor for cost, floor in zip(side, floors, strict=True)] for side in costs]
    name = "a PUBLISH per token"
    bench.add("Worker CPU per token, 256 fake streams", "µs", costs[0], name, costs[1], target=4)
    bench.add("The same, less the fake engine's CPU", "µs", net[0], name, net[1], charted=False)
    worker.kill()


def submitting(bench):
    site, peer_site = bench.site(), bench.site()
    app = celery_app(peer_site)

    def seconds_each(place, count, submit_all, random):
        place.server.redis.flushall()
        site.client.register_model("idle")
        load = loads.completions(random, count, 32, 64)
        with Meter() as meter:
            handles = submit_all(load)
        return meter.seconds / len(handles)

    def submit_each(load):
        return [site.client.submit(request) for request in load]

    def send_each(load):
        return [app.send_task("generate", (request,)) for request in load]

    few, many = bench.size(2000, 100), bench.size(100_000, 2000)
    single, bulk, peer = bench.measure(
        partial(seconds_each, site, few, submit_each),
        partial(seconds_each, site, many, site.client.submit_many),
        partial(seconds_each, peer_site, few, send_each),
    )
    costs, peer_costs = ([1e6 * seconds for seconds in side] for side in (single, peer))
    bench.add("One submit", "µs", costs, "send_task", peer_costs, target=2)
    rates, peer_rates = ([1 / seconds for seconds in side] for side in (bulk, peer))
    name = f"a send_task loop ({few:,} rows)"
    bench.add(f"Submitting {many:,} rows", "rows/s", rates, name, peer_rates, target=10)
    site.server.redis.flushall()
