"""The fake engine steps all its sequences together, as vLLM does.

With no test's script, words in the prompt ask for faults:

    !fail:N    raises after N tokens          !invalid   is refused
    !die:N     kills the engine after N       !hang:N    freezes the engine after N
"""

import asyncio
import heapq
import itertools
import re
import time
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel

from tokenq_schemas.errors import InvalidRequest
from tokenq_schemas.replies import Reply
from tokenq_schemas.requests import PRIORITIES, GenerationRequest, Kind, Request, only_counts
from tokenq_worker.engines.fake import outputs, replies, sizes
from tokenq_worker.engines.fake.steps import embedded, generated, prompt_ids, prompts_of, reranked
from tokenq_worker.engines.images import ImageDecoder, no_vision
from tokenq_worker.engines.protocol import EngineDead, EngineInfo, Sent, Step, most_at_once
from tokenq_worker.flags import read_flags

_FAULT = re.compile(r"!(fail|die|hang):(\d+)")
_UNSCRIPTED = Reply()
_Ids = list[list[int]]
"""The tokens of each prompt."""


class Options(BaseModel):
    """The fake engine's flags."""

    step: float = 0.002
    """Seconds for each step."""
    slots: int = 256
    cache: int = 10**7
    """Tokens."""
    hidden_cache: int = 0
    """Tokens that it reports as free and has not got, as a sliding-window model does."""
    max_model_len: int | None = None
    """Refuse jobs that need more tokens."""
    load: float = 0
    """Seconds that loading takes."""
    fill: bool = False
    """Fill every unscripted job's `max_tokens` with numbered words, as load tests need."""
    script: Path | None = None
    """The socket of a test that scripts the replies."""
    embed: bool = False
    rerank: bool = False
    text_only: bool = False
    """Refuse images."""
    alias: list[str] = []
    die_when: Path | None = None
    """The engine dies once this file exists."""


async def load(model: str, flags: Sequence[str]) -> "FakeEngine":
    options = read_flags("the fake engine", Options, flags)
    await asyncio.sleep(options.load)
    return FakeEngine(options)


class FakeEngine:
    def __init__(self, options: Options) -> None:
        kind: Kind = "embed" if options.embed else "rerank" if options.rerank else "generate"
        room = options.max_model_len or 10**6, options.slots, 8192, options.cache
        self.info = EngineInfo(kind, *room, (*options.alias,))
        self._options = options
        self._steps, self._dead, self._hung = 0, False, False
        self._held: dict[asyncio.Future[None], tuple[int, int]] = {}
        """The sequences and tokens of each running request."""
        self._slots_free = options.slots
        self._cache_free = options.cache
        self._waiting: list[tuple[int, int, asyncio.Future[None], int, int]] = []
        self._decoder = ImageDecoder()
        self._order = itertools.count()
        self._stepping: list[asyncio.Future[None]] = []
        self._has_work = asyncio.Event()
        self._asking = asyncio.Lock()
        """So that the script sees jobs in the order in which they came."""
        self._clock = asyncio.create_task(self._run())

    def steps(self) -> int:
        return self._steps + self._decoder.steps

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
        prompts, reply = prompts_of(request), _UNSCRIPTED
        if request.kind == "generate" and (images := request.images):
            await self._look_at(images)
        if self._options.script:
            async with self._asking:
                reply = await replies.ask(self._options.script, job_id, request) or reply
        elif "!invalid" in str(prompts[0]):
            raise InvalidRequest("prompt: the script refuses it")
        if reply.refusal is not None:
            raise InvalidRequest(reply.refusal)
        ids = list(map(prompt_ids, prompts if self._options.fill else sizes.whole_prompts(request)))
        if self._options.max_model_len:
            sizes.check_context(request, ids, self._options.max_model_len)
        loop = asyncio.get_running_loop()
        place, tokens = loop.create_future(), sum(map(len, ids))
        rank = 2 * PRIORITIES.index(request.priority) - ahead, next(self._order)
        sequences = min(request.sequences, most_at_once(self.info, bool(sent)))
        heapq.heappush(self._waiting, (*rank, place, sequences, tokens))
        self._has_work.set()
        try:
            await place
            for step in self._play(job_id, request, ids, reply, sent):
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

    async def _look_at(self, images: dict[str, str]) -> None:
        """Refuses the images that a real engine would."""
        if self._options.text_only:
            raise no_vision(next(iter(images)))
        async with self._decoder.unpacked(images) as files:
            for file in files:
                await self._decoder.decode(file)

    def _play(
        self, job_id: str, request: Request, ids: _Ids, reply: Reply, sent: Mapping[int, Sent]
    ) -> Iterator[Step | None]:
        """Yields steps, and None to wait for the engine's next one."""
        yield from _pause(reply.delay)
        if only_counts(request):
            yield from sizes.counted(ids)
        elif isinstance(request, GenerationRequest):
            yield from self._write(job_id, request, ids, reply, sent)
        elif request.kind == "embed" and reply.failure is None:
            yield from embedded(request, reply)
        elif request.kind == "rerank" and reply.failure is None:
            yield from reranked(request, reply)
        if reply.failure is not None:
            raise RuntimeError(reply.failure)

    def _write(
        self,
        job_id: str,
        request: GenerationRequest,
        ids: _Ids,
        reply: Reply,
        sent: Mapping[int, Sent],
    ) -> Iterator[Step | None]:
        prompts, choices, count = prompts_of(request), [], 0
        fault = not self._options.script and _FAULT.search(str(prompts[0]))
        fault_kind, fault_at = (fault[1], int(fault[2])) if fault else ("", -1)
        spoken = None
        if reply is not _UNSCRIPTED or not (self._options.fill or request.ignore_eos):
            spoken = outputs.spoken(request, replies.completed(reply, request), job_id)
        for index in range(request.choices):
            if not (index in sent and sent[index].finished):
                prompt = prompts[index // request.n]
                output = spoken or outputs.filled(request, prompt, index, sent.get(index))
                choices.append(generated(request, prompt, ids[index // request.n], index, output))
                count = len(output.ids)
        replayed = min((len(s.delta["token_ids"]) for s in sent.values()), default=0)
        for position in range(max(count, 1) + request.echo):
            if position > replayed:
                yield None
                if reply.token_delay:
                    yield from _pause(reply.token_delay)
            if position == fault_at:
                if fault_kind == "fail":
                    raise RuntimeError(f"the script fails on {prompts[0]}")
                self._dead, self._hung = fault_kind == "die", fault_kind == "hang"
                yield None
            for choice in choices:
                yield next(choice)


def _pause(seconds: float) -> Iterator[None]:
    """The engine goes on stepping, or it would be taken for hung."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        yield None
