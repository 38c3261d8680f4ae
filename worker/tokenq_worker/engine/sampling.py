"""Choices that stream: one sequence in the engine each, new or continued."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial

from vllm import CompletionOutput, SamplingParams
from vllm.v1.engine import EngineCoreRequest

from tokenq_schemas.errors import InvalidRequest
from tokenq_schemas.requests import GenerationRequest
from tokenq_worker.engine import refusals
from tokenq_worker.engine.backend import Backend
from tokenq_worker.engine.choice import Choice
from tokenq_worker.engine.planning import Plan, amended
from tokenq_worker.engine.streams import off_loop
from tokenq_worker.protocol import Sent, Step, can_continue

_NO_OUTPUT = CompletionOutput(0, "", [], None, None, finish_reason="length")


async def sample(
    backend: Backend, request: GenerationRequest, plan: Plan, draw: int, sent: Sent | None = None
) -> AsyncGenerator[Step, None]:
    """The steps of one draw for a prompt."""
    choice = Choice(backend, request, plan, plan.index * request.n + draw)
    core = plan.core
    params = core.sampling_params
    if draw and params.seed is not None:  # as vLLM seeds its own `n`, but staying within 64 bits
        core = amended(core, seed=(params.seed + draw + 2**63) % 2**64 - 2**63)

    steps: list[Step] = []
    if sent and sent.delta["token_ids"] and can_continue(request) and _is_memoryless(params):
        refusals.check_token_ids(backend, "published output", sent.delta["token_ids"])
        steps = await off_loop(partial(choice.replay, sent.delta))
        if steps[-1].finish_reason:
            steps[0].prompt = plan.prompt_info(0)
            for step in steps:
                yield step
            return
        core = _continued(core, sent.delta["token_ids"])

    async with aclosing(backend.run(core)) as outputs:
        # Nothing is yielded until now: a first step tells the worker that prefill is over.
        first = await anext(outputs)
        _check_finish(request, first.outputs[0])
        if not steps:
            slow = params.prompt_logprobs is not None
            steps = (
                await off_loop(partial(choice.opening, first)) if slow else choice.opening(first)
            )
        steps.append(choice.advance(_NO_OUTPUT if request.max_tokens == 0 else first.outputs[0]))
        cached = min(first.num_cached_tokens or 0, len(plan.core.prompt_token_ids))
        steps[0].prompt = plan.prompt_info(cached)
        for step in steps:
            yield step
        while step.finish_reason is None:
            output = (await anext(outputs)).outputs[0]
            if output.finish_reason:
                _check_finish(request, output)
            step = choice.advance(output)
            yield step


def _is_memoryless(params: SamplingParams) -> bool:
    """The model's defaults and its tool parser can add what the request does not show."""
    return not (params.structured_outputs or params.presence_penalty or params.frequency_penalty)


def _continued(core: EngineCoreRequest, tokens: list[int]) -> EngineCoreRequest:
    params = core.sampling_params
    core = amended(
        core,
        max_tokens=params.max_tokens - len(tokens),
        min_tokens=max(0, params.min_tokens - len(tokens)),
        prompt_logprobs=None,
        skip_reading_prefix_cache=False,
    )
    core.prompt_token_ids = core.prompt_token_ids + tokens
    return core


def _check_finish(request: GenerationRequest, output: CompletionOutput) -> None:
    if output.finish_reason in (None, "stop", "length"):
        return
    if request.structured_outputs or request.response_format or request.tools:
        field = refusals.grammar_field(request)
        raise InvalidRequest(f"{field}: the grammar cannot be compiled, or allows no next token")
    raise RuntimeError(f"vLLM ended the sequence with finish reason {output.finish_reason}")
