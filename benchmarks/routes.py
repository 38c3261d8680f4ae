"""The gateway's other APIs beside those of `vllm serve`, at a small size and at ten times that."""

import asyncio
import math
from functools import partial
from itertools import chain, product
from statistics import median

from benchmarks import loads
from benchmarks.bench import Meter
from benchmarks.engines import ONE_LAYER, REAL, Engine
from harness.images import about, data_url, picture, saved
from harness.models import RERANK_MODEL, VISION_FLAGS, VISION_MODEL

ENGINES = [REAL, ONE_LAYER]
PROMPT_TOKENS = 64


def run(bench):
    generating(bench, REAL, "real model", [(3, 1), (30, 1)], 16, level=True)
    generating(bench, ONE_LAYER, "one-layer model", [(16, 4), (160, 1)], 32)
    rerank(bench)
    images(bench)


async def response(http, prompt, tokens, stream):
    """With the default `store=true`, where `vllm serve` by default stores nothing."""
    body = {"input": prompt, "max_output_tokens": tokens, "ignore_eos": True, "temperature": 0}
    if not stream:
        return (await http.answer(body, "responses"))["usage"]["output_tokens"]
    events = [event async for event in http.events(body | {"stream": True}, "responses")]
    return events[-1]["response"]["usage"]["output_tokens"]


async def message(http, prompt, tokens, stream):
    """`vllm serve` takes no `ignore_eos` here, so both sides may end early."""
    body = {"messages": [loads.message("user", prompt)], "max_tokens": tokens, "temperature": 0}
    if not stream:
        return (await http.answer(body, "messages"))["usage"]["output_tokens"]
    events = [event async for event in http.events(body | {"stream": True}, "messages")]
    return events[-2]["usage"]["output_tokens"]


def generating(bench, engine, name, sizes, tokens, **how):
    """`sizes` are numbers of callers, each with how many requests it sends in a row."""
    site, server = bench.engines.pair(engine)
    archiver = site.stack.archiver()
    sides, tokens = (site.gateway(), server), bench.size(tokens, 4)

    async def rate(ask, callers, each, http, random):
        async def caller(prompts):
            return sum([await ask(http, prompt, tokens) for prompt in prompts])

        work = [[loads.text(random, PROMPT_TOKENS) for _ in range(each)] for _ in range(callers)]
        with Meter() as meter:
            total = sum(await asyncio.gather(*map(caller, work)))
        return total / meter.seconds

    routes = {"/v1/responses": response, "/v1/messages": message}
    try:
        for path, stream, size in product(routes, (True, False), bench.size(sizes, [(2, 1)])):
            load = partial(rate, partial(routes[path], stream=stream), *size)
            ours, peer = bench.measure(*(partial(load, http) for http in sides), **how)
            label = f"{path}, {name}, {'streamed' if stream else 'whole'}, {size[0]} callers"
            bench.add(label, "tokens/s", ours, "vllm serve", peer, target=0.97, charted=False)
    finally:  # other benchmarks share the site
        archiver.stop(30)
        site.client.forget_archive()


def rerank(bench):
    def load(count, random):
        documents = [loads.text(random, PROMPT_TOKENS) for _ in range(count)]
        return {"query": loads.text(random, 8), "documents": documents}

    def agree(ours, peer):
        scores = ({r["index"]: r["relevance_score"] for r in a["results"]} for a in (ours, peer))
        mine, theirs = scores
        return all(math.isclose(mine[at], theirs[at], abs_tol=1e-4) for at in theirs)

    sizes = bench.size([10, 100], [2])
    rows = {f"/v1/rerank, {count} documents": partial(load, count) for count in sizes}
    one_by_one(bench, Engine(RERANK_MODEL, (), "rerank"), "rerank", rows, bench.size(9, 1), agree)


def images(bench):
    def load(size, random):
        photo = data_url(saved(picture(random.random(), size), "JPEG"), "image/jpeg")
        return loads.exactly(8, messages=about(photo))

    def agree(ours, peer):
        return len({answer["choices"][0]["message"]["content"] for answer in (ours, peer)}) == 1

    sizes = bench.size([(1280, 960), (4032, 3024)], [(64, 48)])
    rows = {f"A chat with a photo of {w}x{h}": partial(load, (w, h)) for w, h in sizes}
    engine = Engine(VISION_MODEL, (*VISION_FLAGS,))
    one_by_one(bench, engine, "chat/completions", rows, bench.size(3, 1), agree)


def one_by_one(bench, engine, path, rows, calls, agree):
    """A repeat is the median of some calls. Both sides must give the same answers and usage."""
    bench.engines.keep_only(ENGINES)
    site, server = bench.engines.pair(engine)
    sides = site.gateway(), server

    async def timed(load, http, random):
        times, answers = [], []
        for body in [load(random) for _ in range(calls)]:
            with Meter() as meter:
                answers.append(await http.answer(body, path))
            times.append(meter.seconds * 1e3)
        return median(times), answers

    for label, load in rows.items():
        measured = bench.measure(*(partial(timed, load, http) for http in sides))
        (ours, said), (peer, peer_said) = (zip(*side, strict=True) for side in measured)
        for pair in zip(chain(*said), chain(*peer_said), strict=True):
            if not agree(*pair) or len({answer["usage"]["total_tokens"] for answer in pair}) > 1:
                raise RuntimeError(f"{label}: the answers differ: {pair}")
        bench.add(label, "ms", ours, "vllm serve", peer, target=0.97, charted=False)
