"""A good stream beside requests that could stall an engine or a gateway."""

import asyncio
import json
from functools import partial

import aiohttp

from benchmarks import loads
from benchmarks.bench import Meter
from benchmarks.engines import NO_STATS
from harness.models import CHAT_FLAGS, CHAT_MODEL

ENGINES = []  # its worker starts with an empty compile cache
_ENDLESS = {"max_tokens": 900, "logit_bias": {"0": -100, "2": -100}}


def _chat(**fields):
    return {
        "messages": [loads.message("user", "Tell a story.")],
        "stream": True,
        **_ENDLESS,
    } | fields


def _regex(pattern, n=1):
    return _chat(structured_outputs={"regex": pattern}, n=n)


def _inputs():
    words = {f"p{n}": {"type": "string", "pattern": rf"^(\w+\s?){{1,{n}}}$"} for n in range(1, 101)}
    schema = {"type": "object", "properties": words, "required": [*words]}
    return {
        "the first request for logprobs": _chat(logprobs=True, top_logprobs=5),
        "a regex of 500 words": _regex(r"(\w+\s?){1,500}"),
        "a regex of 500 words, n=16": _regex(r"(\w+\s?){1,500}", 16),
        "a regex of nested repetitions, n=16": _regex(r"(((\w+\s?){1,20}){1,20}){1,20}", 16),
        "a schema of 100 patterns": _chat(structured_outputs={"json": schema}),
        "8 MB of empty tool calls": {
            "messages": [{"role": "assistant", "tool_calls": [{}] * 2_000_000}]
        },
        "700,000 unknown fields": _chat(**{f"{n:x}": 0 for n in range(700_000)}),
        "8 MB in 20 over-long prompts": {"prompt": ["Once more. " * 36_000] * 20},
        "8 MB in 100 over-long prompts": {"prompt": ["Once more. " * 7_000] * 100},
    }


def run(bench):
    site = bench.site()
    cache = {"TORCHINDUCTOR_CACHE_DIR": str(site.folder / "compiled")}
    site.stack.real_worker(CHAT_MODEL, *CHAT_FLAGS, NO_STATS, environment=cache)
    gateway, tokens = site.gateway(), bench.size(96, 8)

    async def post(path, body):
        """Reads whatever comes. Closing the connection cancels the job."""
        headers = {"content-type": "application/json"}
        async with aiohttp.request("POST", gateway.url + path, data=body, headers=headers) as reply:
            await reply.read()

    async def beside(request, random):
        """The good stream's speed from its first token on, and the wait of a JSON job after it."""
        path = "/v1/chat/completions" if "messages" in request else "/v1/completions"
        body = json.dumps(request, separators=(",", ":")).encode()
        chunks = gateway.stream(loads.exactly(tokens + 1, prompt=loads.text(random, 16)))
        await anext(chunks)
        neighbour = asyncio.create_task(post(path, body))
        with Meter() as stream:
            assert sum([count async for count in chunks]) == tokens + 1
        neighbour.cancel()
        await asyncio.wait([neighbour])
        constraint = {"structured_outputs": {"json": {"const": random.random()}}}
        with Meter() as next_job:
            await gateway.send({"prompt": "Hi", "max_tokens": 1} | constraint)
        return tokens / stream.seconds, next_job.seconds * 1e3

    for name, request in _inputs().items():
        n = request.get("n", 1)
        # No round is thrown away for logprobs, where the first is the one that counts.
        sides = partial(beside, request), partial(beside, _chat(n=n))
        figures = bench.measure(*sides, long="logprobs" in request)
        (ours, waits), (plain, _) = (zip(*side, strict=True) for side in figures)
        peer = f"beside a plain job{f', n={n}' * (n > 1)}"
        bench.add(
            f"A stream beside {name}", "tokens/s", ours, peer, plain, target=0.8, charted=False
        )
        if "schema" in name:
            bench.add("The next JSON job, once that is cancelled", "ms", waits)
