"""An engine that needs no model. It steps all its sequences together, as vLLM does.

Its output is a pure function of the prompt, which `expected_text` computes. Words in the prompt
script its faults:

    !fail:N    raises after N tokens          !invalid   is refused
    !die:N     kills the engine after N       !hang:N    freezes the engine after N
    !random    goes on differently on every attempt
    !swapped   differs from its start on every attempt, as with another tokenizer
"""

import asyncio
import heapq
import itertools
import random
import re
import zlib
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel

from tokenq_schemas.errors import InvalidRequest
from tokenq_schemas.output import pack_vector
from tokenq_schemas.requests import PRIORITIES, GenerationRequest, Kind, Prompt, Request
from tokenq_worker.engines.protocol import (
    EngineDead,
    EngineInfo,
    PromptInfo,
    Sent,
    Step,
    most_at_once,
)
from tokenq_worker.flags import read_flags

DEFAULT_TOKENS = 16
LOGPROB = -0.5
_WORDS = [f" w{token}" for token in range(1000)]
_WORDS[::50] = [f" é\n😀{token}" for token in range(0, 1000, 50)]


def expected_ids(prompt: object, count: int = DEFAULT_TOKENS, index: int = 0) -> list[int]:
    start = zlib.crc32(str(prompt).encode()) + index
    return [(start + 7 * position) % 1000 for position in range(count)]


def expected_text(prompt: object, count: int = DEFAULT_TOKENS, index: int = 0) -> str:
    """For a chat, the prompt is the content of its last message."""
    return "".join(_WORDS[token] for token in expected_ids(prompt, count, index))


def prompt_ids(prompt: Prompt) -> list[int]:
    return list(prompt.encode()[::4]) if isinstance(prompt, str) else prompt


def expected_vector(prompt: object) -> list[float]:
    return [float(token) for token in expected_ids(prompt, 8)]


class Options(BaseModel):
    """The fake engine's flags."""

    step: float = 0.002
    """Seconds for each step."""
    slots: int = 256
    cache: int = 10**7
    """Tokens."""
    hidden_cache: int = 0
    """Tokens that it reports as free and has not got, as a sliding-window model does."""
    prefill_rate: float | None = None
    """To report. It has no prefix cache, and takes no time for a prompt."""
    load: float = 0
    """Seconds that loading takes."""
    embed: bool = False
    alias: list[str] = []
    die_when: Path | None = None
    """The engine dies once this file exists."""


async def load(model: str, flags: Sequence[str]) -> "FakeEngine":
    options = read_flags("the fake engine", Options, flags)
    await asyncio.sleep(options.load)
    return FakeEngine(options)


class FakeEngine:
    def __init__(self, options: Options) -> None:
        kind: Kind = "embed" if options.embed else "generate"
        sizes = 10**6, options.slots, 8192, options.cache
        self.info = EngineInfo(kind, *sizes, (*options.alias,), prefill_rate=options.prefill_rate)
        self._options = options
        self._steps, self._dead, self._hung = 0, False, False
        self._held: dict[asyncio.Future[None], tuple[int, int]] = {}
        """The sequences and tokens of each running request."""
        self._slots_free = options.slots
        self._cache_free = options.cache
        self._waiting: list[tuple[int, int, asyncio.Future[None], int, int]] = []
        self._order = itertools.count()
        self._stepping: list[asyncio.Future[None]] = []
        self._has_work = asyncio.Event()
        self._clock = asyncio.create_task(self._run())

    def steps(self) -> int:
        return self._steps

    def busy_ranks(self) -> Mapping[int, int]:
        return {}

    def free_cache_tokens(self) -> int:
        return self._cache_free + self._options.hidden_cache

    def has_queued(self, job_id: str) -> bool:
        return True

    def alive(self) -> bool:
        doom = self._options.die_when
        return not (self._dead or (doom and doom.exists()))

    async def close(self) -> None:
        self._clock.cancel()

    async def _run(self) -> None:
        while await self._has_work.wait():
            await asyncio.sleep(self._options.step)
            if self._hung:
                return
            self._steps += 1
            self._schedule()
            stepping, self._stepping = self._stepping, []
            for future in stepping:
                if not future.done():
                    future.set_result(None)
            if not (stepping or self._waiting):
                self._has_work.clear()

    def _schedule(self) -> None:
        while self._waiting:
            _, _, future, sequences, tokens = self._waiting[0]
            if not future.done():
                if self._held and (sequences > self._slots_free or tokens > self._cache_free):
                    return
                self._held[future] = sequences, tokens
                self._slots_free -= sequences
                self._cache_free -= tokens
                future.set_result(None)
            heapq.heappop(self._waiting)

    async def generate(
        self, job_id: str, request: Request, sent: Mapping[int, Sent], ahead: bool = False
    ) -> AsyncGenerator[Step, None]:
        prompts = _prompts(request)
        if "!invalid" in str(prompts[0]):
            raise InvalidRequest("prompt: the script refuses it")
        loop = asyncio.get_running_loop()
        place, tokens = loop.create_future(), sum(len(prompt_ids(p)) for p in prompts)
        rank = 2 * PRIORITIES.index(request.priority) - ahead, next(self._order)
        sequences = min(request.sequences, most_at_once(self.info, bool(sent)))
        heapq.heappush(self._waiting, (*rank, place, sequences, tokens))
        self._has_work.set()
        try:
            await place
            if isinstance(request, GenerationRequest):
                script = self._script(request, prompts, sent)
            else:
                script = _embed(prompts)
            for step in script:
                if step is not None:
                    yield step
                    continue
                self._stepping.append(future := loop.create_future())
                self._has_work.set()
                await future
                if self._dead:
                    raise EngineDead
        finally:
            sequences, tokens = self._held.pop(place, (0, 0))
            self._slots_free += sequences
            self._cache_free += tokens

    def _script(
        self, request: GenerationRequest, prompts: list[Prompt], sent: Mapping[int, Sent]
    ) -> Iterator[Step | None]:
        """Yields steps, and None to wait for the engine's next one."""
        count = DEFAULT_TOKENS if request.max_tokens is None else request.max_tokens
        fault = re.search(r"!(fail|die|hang):(\d+)", str(prompts[0]))
        fault_kind, fault_at = (fault[1], int(fault[2])) if fault else ("", -1)
        choices = [
            _choice(request, prompts, index, count, sent.get(index))
            for index in range(request.choices)
            if not (index in sent and sent[index].finished)
        ]
        replayed = min((len(s.delta["token_ids"]) for s in sent.values()), default=0)
        for position in range(max(count, 1) + request.echo):
            if position > replayed:
                yield None
            if position == fault_at:
                if fault_kind == "fail":
                    raise RuntimeError(f"the script fails on {prompts[0]}")
                self._dead, self._hung = fault_kind == "die", fault_kind == "hang"
                yield None
            for choice in choices:
                yield next(choice)


def _prompts(request: Request) -> list[Prompt]:
    if isinstance(request, GenerationRequest) and request.messages:
        return [str(request.messages[-1].get("content") or "")]
    return request.prompts


def _choice(
    request: GenerationRequest, prompts: list[Prompt], index: int, count: int, sent: Sent | None
) -> Iterator[Step]:
    prompt = prompts[index // request.n]
    ids = expected_ids(prompt, count, index % request.n)
    if re.search("!random|!swapped", str(prompt)):
        kept = sent.delta["token_ids"] if sent and "!random" in str(prompt) else []
        ids = kept + random.choices(range(1000), k=count - len(kept))
    info: PromptInfo | None = PromptInfo(index // request.n, prompt_ids(prompt), 0, str(prompt))
    top = request.alternatives
    scored = top is not None or "cumulative_logprob" in (request.outputs or ())
    offset = 0
    if request.echo:
        extras = {"prompt_token_ids": prompt_ids(prompt)}
        yield Step(index, str(prompt), [], prompt=info, extras=extras)
        info = None
    if not ids:
        yield Step(index, "", [], "length", prompt=info)
    for position, token in enumerate(ids, 1):
        step = Step(
            index, _WORDS[token], [token], "length" if position == count else None, None, info
        )
        info = None
        if scored:
            step.cumulative_logprob = LOGPROB * position
        if top is not None:
            entry = {"id": token, "text": step.text, "logprob": LOGPROB, "rank": 1}
            step.logprobs = [entry | {"offset": offset, "top": [entry] * top}]
            offset += len(step.text)
        yield step


def _embed(prompts: list[Prompt]) -> Iterator[Step]:
    for index, prompt in enumerate(prompts):
        extras = {"embedding": pack_vector(expected_vector(prompt))}
        info = PromptInfo(index, prompt_ids(prompt), 0)
        yield Step(index, "", [], "stop", prompt=info, extras=extras)
