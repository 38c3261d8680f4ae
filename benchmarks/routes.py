"""The gateway's other APIs beside those of `vllm serve`, at a small size and at ten times that."""

import asyncio
import math
from functools import partial
from itertools import chain
from statistics import median

from benchmarks import loads
from benchmarks.bench import Meter
from benchmarks.engines import ONE_LAYER, Engine
from harness.images import about, data_url, picture, saved
from harness.models import RERANK_MODEL, VISION_FLAGS, VISION_MODEL

ENGINES = [ONE_LAYER]
PROMPT_TOKENS = 64


def run(bench):
    responses(bench)
    messages(bench)
    rerank(bench)
    images(bench)


def responses(bench):
    """With the default `store=true` and an archiver. `vllm serve` stores nothing by default."""

    async def ask(http, prompt, tokens, stream):
        body = {"input": prompt, "max_output_tokens": tokens, "ignore_eos": True, "temperature": 0}
        if not stream:
            return (await http.answer(body, "responses"))["usage"]["output_tokens"]
        events = [event async for event in http.events(body | {"stream": True}, "responses")]
        return events[-1]["response"]["usage"]["output_tokens"]

    site, _ = bench.engines.pair(ONE_LAYER)
    archiver = site.stack.archiver()
    try:
        generating(bench, "/v1/responses, streamed", partial(ask, stream=True))
        generating(bench, "/v1/responses, whole", partial(ask, stream=False))
    finally:  # other benchmarks share the site
        archiver.stop(30)
        site.client.forget_archive()


def messages(bench):
    """`vllm serve` takes no `ignore_eos` here, but a greedy one-layer model does not end."""

    async def ask(http, prompt, tokens, stream):
        chat = [{"role": "user", "content": prompt}]
        body = {"messages": chat, "max_tokens": tokens, "temperature": 0}
        if not stream:
            return (await http.answer(body, "messages"))["usage"]["output_tokens"]
        events = [event async for event in http.events(body | {"stream": True}, "messages")]
        return events[-2]["usage"]["output_tokens"]

    generating(bench, "/v1/messages, streamed", partial(ask, stream=True))
    generating(bench, "/v1/messages, whole", partial(ask, stream=False))


def generating(bench, label, ask):
    """`ask(http, prompt, tokens)` returns how many tokens came."""
    site, server = bench.engines.pair(ONE_LAYER)
    sides, tokens = (site.gateway(), server), bench.size(32, 4)

    async def rate(callers, each, http, random):
        async def caller(prompts):
            return sum([await ask(http, prompt, tokens) for prompt in prompts])

        work = [[loads.text(random, PROMPT_TOKENS) for _ in range(each)] for _ in range(callers)]
        with Meter() as meter:
            total = sum(await asyncio.gather(*map(caller, work)))
        return loads.check_tokens([loads.exactly(tokens)] * callers * each, total) / meter.seconds

    for callers, each in bench.size([(16, 4), (160, 1)], [(2, 1)]):
        ours, peer = bench.measure(*(partial(rate, callers, each, http) for http in sides))
        bench.add(f"{label}, {callers} callers", "tokens/s", ours, "vllm serve", peer, target=0.97)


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
