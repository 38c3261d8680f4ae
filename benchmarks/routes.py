"""The gateway's other APIs beside those of `vllm serve`, at a small size and at ten times that."""

import asyncio
from functools import partial

from benchmarks import loads
from benchmarks.bench import Meter
from benchmarks.engines import ONE_LAYER

ENGINES = [ONE_LAYER]
PROMPT_TOKENS = 64


def run(bench):
    responses(bench)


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
