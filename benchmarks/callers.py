"""Callers that wait for each answer before they send again, over OpenAI's API."""

import asyncio
from secrets import token_hex
from typing import NamedTuple

from benchmarks import loads
from benchmarks.bench import Meter
from benchmarks.loads import message, text

ANSWER_TOKENS = 8
REPORT_CACHED = "--enable-prompt-tokens-details"


class Figures(NamedTuple):
    rate: float
    cached: float
    """Percent of prompt tokens."""


class Session:
    """One run against one server. It shares a cache with no other."""

    def __init__(self, http):
        self._http, self._salt, self._usages = http, token_hex(8), []

    async def ask(self, messages):
        request = loads.exactly(ANSWER_TOKENS, messages=messages, cache_salt=self._salt)
        answer = await self._http.answer(request)
        loads.check_tokens([request], answer["usage"]["completion_tokens"])
        self._usages.append(answer["usage"])
        return answer["choices"][0]["message"]["content"]

    async def run(self, callers):
        with Meter() as meter:
            await asyncio.gather(*callers)
        details = [usage.get("prompt_tokens_details") or {} for usage in self._usages]
        cached = sum(detail.get("cached_tokens", 0) for detail in details)
        prompts = sum(usage["prompt_tokens"] for usage in self._usages)
        return Figures(len(self._usages) / meter.seconds, 100 * cached / prompts)


async def agents(http, random, *, count, turns, start, adds, pause=0):
    """Each has a context of its own, and adds its answer and about `adds` tokens at each turn."""
    session = Session(http)

    async def agent(first, *later):
        history = [message("user", first)]
        for addition in later:
            history += message("assistant", await session.ask(history)), message("user", addition)
            await asyncio.sleep(pause)
        await session.ask(history)

    def script():
        sizes = [start, *[adds] * (turns - 1)]
        return [text(random, round(size * random.uniform(0.9, 1.1))) for size in sizes]

    return await session.run([agent(*script()) for _ in range(count)])


async def questions(http, random, *, callers, documents, each, size):
    """The callers take shuffled questions on some documents one by one."""
    session = Session(http)
    prompts = [
        f"{document}\n\n{text(random, 12)}"
        for document in [text(random, size) for _ in range(documents)]
        for _ in range(each)
    ]
    random.shuffle(prompts)

    async def caller():
        while prompts:
            await session.ask([message("user", prompts.pop())])

    return await session.run([caller() for _ in range(callers)])


def add_rows(bench, label, peer_name, figures, target):
    """The rates, and the share that each side found in its cache."""
    (ours, our_share), (peer, peer_share) = (zip(*side, strict=True) for side in figures)
    bench.add(label, "jobs/s", ours, peer_name, peer, target=target)
    if target > 0.97:
        bench.add(f"{label}: cached, tokenq", "%", our_share)
        bench.add(f"{label}: cached, {peer_name}", "%", peer_share)
