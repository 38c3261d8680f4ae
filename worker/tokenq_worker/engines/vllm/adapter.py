"""`tokenq_worker.engines.protocol.Engine` on vLLM."""

import asyncio
import math
from collections.abc import AsyncGenerator, Callable, Coroutine, Mapping
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from vllm.v1.engine.exceptions import EngineDeadError

from tokenq_schemas.folding import Fields
from tokenq_schemas.output import pack_vector
from tokenq_schemas.requests import PRIORITIES, GenerationRequest, Request
from tokenq_worker.engines.protocol import EngineDead, Sent, Step, most_at_once
from tokenq_worker.engines.vllm import vision
from tokenq_worker.engines.vllm.backend import Backend
from tokenq_worker.engines.vllm.forced_calls import constraint_holding
from tokenq_worker.engines.vllm.planning import Plan, count_tokens, is_heavy, make_plans
from tokenq_worker.engines.vllm.ranking import beam_search, best_of
from tokenq_worker.engines.vllm.reaper import Reaper
from tokenq_worker.engines.vllm.sampling import sample
from tokenq_worker.engines.vllm.streams import merged, off_loop
from tokenq_worker.engines.vllm.warming import time_prefill, warm_up

T = TypeVar("T")


class VllmEngine:
    def __init__(self, backend: Backend, reaper: Reaper) -> None:
        self.info = backend.info
        self._backend = backend
        self._reaper = reaper
        self._queued: set[str] = set()
        self._closed = False

    async def warm_up(self) -> None:
        await warm_up(self._backend, self)
        if self._backend.caches_prefixes:
            self.info = replace(self.info, prefill_rate=await time_prefill(self))

    async def generate(
        self, job_id: str, request: Request, sent: Mapping[int, Sent], ahead: bool = False
    ) -> AsyncGenerator[Step, None]:
        try:
            if isinstance(request, GenerationRequest) and request.count_only:
                for step in await self._planned(
                    request, partial(count_tokens, self._backend, request)
                ):
                    yield step
                return
            plans = await self._planned(
                request, partial(make_plans, self._backend, job_id, request)
            )
            if isinstance(request, GenerationRequest):
                sequences = [plan.core.sampling_params for plan in plans]
                holding = partial(constraint_holding, self._backend, request)
                await self._backend.constraints.prepare(job_id, request, sequences, holding)
            if self._backend.by_priority:
                for plan in plans:
                    plan.core.priority = 2 * PRIORITIES.index(request.priority) + (not ahead)
            self._queued.add(job_id)
            streams = [stream for plan in plans for stream in self._streams(request, plan, sent)]
            at_once = most_at_once(self.info, has_moved=True) if sent else len(streams)
            async with aclosing(merged(streams, at_once)) as steps:
                async for news in steps:
                    if isinstance(news, Step):
                        yield news
                    else:
                        for step in news:
                            yield step
        except Exception as error:
            if isinstance(error, EngineDeadError) or not self.alive():
                raise EngineDead("vLLM's engine core is gone") from None
            raise
        finally:
            self._queued.discard(job_id)

    async def _planned(
        self, request: Request, plan: Callable[[vision.ImageParts], Coroutine[Any, Any, T]]
    ) -> T:
        if request.kind == "generate" and request.images:
            async with vision.image_parts(self._backend, request) as parts:
                return await off_loop(lambda: asyncio.run(plan(parts)), vision.THREADS)
        return await (off_loop(lambda: asyncio.run(plan({}))) if is_heavy(request) else plan({}))

    def _streams(
        self, request: Request, plan: Plan, sent: Mapping[int, Sent]
    ) -> list[AsyncGenerator[Step | list[Step], None]]:
        if request.kind != "generate":
            return [] if _is_finished(sent.get(plan.index)) else [self._pool(plan)]
        earlier = [sent.get(plan.index * request.n + draw) for draw in range(request.n)]
        if all(map(_is_finished, earlier)):
            return []
        if request.use_beam_search:
            return [beam_search(self._backend, request, plan)]
        if (request.best_of or 0) > request.n:
            return [best_of(self._backend, request, plan)]
        return [
            sample(self._backend, request, plan, draw, part)
            for draw, part in enumerate(earlier)
            if not _is_finished(part)
        ]

    async def _pool(self, plan: Plan) -> AsyncGenerator[Step, None]:
        async with aclosing(self._backend.run(plan.core)) as outputs:
            output = await anext(outputs)
        if not (numbers := output.outputs.data.flatten().tolist()):
            raise RuntimeError("vLLM returned no numbers")
        if self.info.kind == "embed":
            extras: Fields = {"embedding": pack_vector(numbers)}
        elif math.isfinite(numbers[0]):
            extras = {"score": numbers[0]}
        else:
            raise RuntimeError(f"the model scored document {plan.index} as {numbers[0]}")
        prompt = plan.prompt_info(output.num_cached_tokens)
        yield Step(plan.index, "", [], "stop", prompt=prompt, extras=extras)

    def steps(self) -> int:
        backend = self._backend
        return backend.stats.steps.total() + backend.constraints.steps + backend.images.steps

    def busy_ranks(self) -> Mapping[int, int]:
        return {rank: self._backend.stats.steps[rank] for rank in self._backend.busy_ranks()}

    def has_queued(self, job_id: str) -> bool:
        return job_id in self._queued

    def free_cache_tokens(self) -> int:
        used = sum(self._backend.stats.cache_usage.values()) / self._backend.ranks
        return round((self.info.cache_tokens or 0) * (1 - used))

    def alive(self) -> bool:
        return not (self._closed or self._backend.llm.errored)

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        llm = self._backend.llm
        llm.output_processor.propagate_error(EngineDeadError())  # shutdown leaves readers waiting
        llm.output_handler.cancel()
        # Killed, not asked: the engine holds nothing worth saving, and a hung one would not listen.
        await asyncio.to_thread(self._reaper.reap)
        await asyncio.to_thread(llm.shutdown)


def _is_finished(sent: Sent | None) -> bool:
    return sent is not None and sent.finished
