"""Choices that arrive whole at the end, because they are the best of several candidates.

Those of one prompt come as one list, so that a job which moves has all of them or none.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Any

from vllm import RequestOutput
from vllm.entrypoints.generate.beam_search.online import BeamSearchOnlineMixin
from vllm.sampling_params import BeamSearchParams

from tokenq_schemas.requests import GenerationRequest
from tokenq_worker.engines.protocol import Step
from tokenq_worker.engines.vllm import refusals
from tokenq_worker.engines.vllm.backend import Backend
from tokenq_worker.engines.vllm.choice import Choice
from tokenq_worker.engines.vllm.planning import Plan
from tokenq_worker.engines.vllm.sampling import sample
from tokenq_worker.engines.vllm.streams import merged, off_loop

_SECONDS_BETWEEN_COUNTS = 0.1


async def best_of(
    backend: Backend, request: GenerationRequest, plan: Plan
) -> AsyncGenerator[Step | list[Step], None]:
    first = plan.index * request.n
    candidates: list[list[Step]] = [[] for _ in range(request.best_of or 0)]
    draws = [sample(backend, request, plan, draw) for draw in range(len(candidates))]
    async with aclosing(merged(draws)) as steps:
        async for step in steps:
            candidates[step.index - first].append(step)
            yield Step(first, "", [], prompt=step.prompt, discarded_tokens=len(step.token_ids))

    candidates.sort(key=lambda steps: -(steps[-1].cumulative_logprob or 0) / (_length(steps) or 1))
    winners = candidates[: request.n]
    for index, winner in enumerate(winners, first):
        for step in winner:
            step.index, step.discarded_tokens = index, -len(step.token_ids)
    yield [step for winner in winners for step in winner]


def _length(steps: list[Step]) -> int:
    return sum(len(step.token_ids) for step in steps)


async def beam_search(
    backend: Backend, request: GenerationRequest, plan: Plan
) -> AsyncGenerator[Step | list[Step], None]:
    first = plan.index * request.n
    search = _BeamSearch(backend, plan)
    task = asyncio.create_task(search.run(request))
    try:
        counted = 0
        while not task.done():
            await asyncio.wait([task], timeout=_SECONDS_BETWEEN_COUNTS)
            if news := search.tokens - counted:
                prompt = None if counted else plan.prompt_info(search.cached_tokens)
                counted += news
                yield Step(first, "", [], prompt=prompt, discarded_tokens=news)
        with refusals.blaming("use_beam_search"):
            result = await task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)

    found: list[Step] = []
    for index, beam in enumerate(result.outputs, first):
        if beam.finish_reason not in ("stop", "length"):
            raise RuntimeError(f"vLLM ended the search with finish reason {beam.finish_reason}")
        choice = Choice(backend, request, plan, index)
        steps = [*choice.opening(result), await off_loop(partial(choice.beam, beam))]
        steps[0].prompt = plan.prompt_info(search.cached_tokens)
        found += steps
    found[0].discarded_tokens = -counted  # in the end only the beams count, as on `vllm serve`
    yield found


class _BeamSearch(BeamSearchOnlineMixin):  # type: ignore[misc]
    """vLLM's search. It stands in as its own engine client, to add the job's priority and salt."""

    def __init__(self, backend: Backend, plan: Plan) -> None:
        self._backend, self._plan = backend, plan
        self.renderer = backend.llm.renderer
        self.input_processor = backend.llm.input_processor
        self.tokens = 0
        """Generated so far, for all beams."""
        self.cached_tokens: int | None = None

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
                if not self.tokens:
                    self.cached_tokens = output.num_cached_tokens
                self.tokens += 1
                yield output
