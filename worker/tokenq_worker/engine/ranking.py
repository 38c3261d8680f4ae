"""Choices that arrive whole at the end, because they are the best of several candidates."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Any

from vllm import RequestOutput
from vllm.entrypoints.generate.beam_search.online import BeamSearchOnlineMixin
from vllm.sampling_params import BeamSearchParams

from tokenq_schemas.requests import GenerationRequest
from tokenq_worker.engine import refusals
from tokenq_worker.engine.backend import Backend
from tokenq_worker.engine.choice import Choice
from tokenq_worker.engine.planning import Plan
from tokenq_worker.engine.sampling import sample
from tokenq_worker.engine.streams import merged, off_loop
from tokenq_worker.protocol import Step


async def best_of(
    backend: Backend, request: GenerationRequest, plan: Plan
) -> AsyncGenerator[Step, None]:
    first = plan.index * request.n
    candidates: list[list[Step]] = [[] for _ in range(request.best_of or 0)]
    begun = False
    draws = [sample(backend, request, plan, draw) for draw in range(len(candidates))]
    async with aclosing(merged(draws)) as steps:
        async for step in steps:
            candidates[step.index - first].append(step)
            if not begun:
                begun = True
                yield Step(first, "", [])

    candidates.sort(key=lambda steps: -(steps[-1].cumulative_logprob or 0) / (_length(steps) or 1))
    candidates[0][-1].discarded_tokens = sum(map(_length, candidates[request.n :]))
    for index, winner in enumerate(candidates[: request.n], first):
        for step in winner:
            step.index = index
            yield step


def _length(steps: list[Step]) -> int:
    return sum(len(step.token_ids) for step in steps)


async def beam_search(
    backend: Backend, request: GenerationRequest, plan: Plan
) -> AsyncGenerator[Step, None]:
    first = plan.index * request.n
    search = _BeamSearch(backend, plan)
    task = asyncio.create_task(search.run(request))
    try:
        await asyncio.wait([task, search.cached_tokens], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            yield Step(first, "", [])
        with refusals.blaming("use_beam_search"):
            result = await task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)

    for index, beam in enumerate(result.outputs, first):
        if beam.finish_reason not in ("stop", "length"):
            raise RuntimeError(f"vLLM ended the search with finish reason {beam.finish_reason}")
        choice = Choice(backend, request, plan, index)
        steps = [*choice.opening(result), await off_loop(partial(choice.advance, beam))]
        steps[0].prompt = plan.prompt_info(search.cached_tokens.result())
        for step in steps:
            yield step


class _BeamSearch(BeamSearchOnlineMixin):  # type: ignore[misc]
    """vLLM's search. It stands in as its own engine client, to add the job's priority and salt."""

    def __init__(self, backend: Backend, plan: Plan) -> None:
        self._backend, self._plan = backend, plan
        self.renderer = backend.llm.renderer
        self.input_processor = backend.llm.input_processor
        self.cached_tokens: asyncio.Future[int | None] = asyncio.get_running_loop().create_future()
        """Known once the engine has begun."""

    @property
    def engine_client(self) -> "_BeamSearch":
        return self

    async def run(self, request: GenerationRequest) -> RequestOutput:
        core = self._plan.core
        params = BeamSearchParams(
            beam_width=request.n,
            max_tokens=core.sampling_params.max_tokens,
            ignore_eos=request.ignore_eos,
            temperature=core.sampling_params.temperature,
            length_penalty=request.length_penalty,
            include_stop_str_in_output=request.include_stop_str_in_output,
        )
        search = self.beam_search(self._plan.rendered.input, core.request_id, params)
        (result,) = [output async for output in search]
        return result

    async def generate(
        self, prompt: Any, params: Any, request_id: str, **_: object
    ) -> AsyncGenerator[RequestOutput, None]:
        job = self._plan.core
        core = self.input_processor.process_inputs(
            request_id, prompt, params, self._backend.tasks, lora_request=job.lora_request
        )
        core.priority, core.cache_salt = job.priority, job.cache_salt
        async with aclosing(self._backend.run(core)) as outputs:
            async for output in outputs:
                if not self.cached_tokens.done():
                    self.cached_tokens.set_result(output.num_cached_tokens)
                yield output
