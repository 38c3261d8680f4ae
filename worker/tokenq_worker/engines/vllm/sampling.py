"""Choices that stream: one sequence in the engine each, new or continued."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial

from vllm import CompletionOutput, SamplingParams

from tokenq_schemas.errors import InvalidRequest
from tokenq_schemas.requests import GenerationRequest
from tokenq_worker.engines.protocol import Diverged, Sent, Step
from tokenq_worker.engines.vllm import refusals
from tokenq_worker.engines.vllm.backend import Backend
from tokenq_worker.engines.vllm.choice import Choice
from tokenq_worker.engines.vllm.constraints import grammar_field
from tokenq_worker.engines.vllm.core.arguments import SENT, with_arguments
from tokenq_worker.engines.vllm.planning import Plan, amended
from tokenq_worker.engines.vllm.streams import off_loop

_NO_OUTPUT = CompletionOutput(0, "", [], None, None, finish_reason="length")


def sample(
    backend: Backend, request: GenerationRequest, plan: Plan, draw: int, sent: Sent | None = None
) -> AsyncGenerator[Step, None]:
    """The steps of one draw for a prompt."""
    steps = _sample(backend, request, plan, draw, sent)
    return backend.constraints.checked(request, plan.rendered.echo or "", steps)


async def _sample(
    backend: Backend, request: GenerationRequest, plan: Plan, draw: int, sent: Sent | None
) -> AsyncGenerator[Step, None]:
    choice = Choice(backend, request, plan, plan.index * request.n + draw)
    core = plan.core
    params = core.sampling_params
    if draw and params.seed is not None:  # as vLLM seeds its own `n`, but staying within 64 bits
        core = amended(core, seed=(params.seed + draw + 2**63) % 2**64 - 2**63)

    steps: list[Step] = []
    if sent and (tokens := sent.delta["token_ids"]):
        if not refusals.in_vocabulary(backend, tokens):
            raise Diverged
        steps = await off_loop(partial(choice.replay, sent.delta))
        if steps[-1].finish_reason:
            steps[0].prompt = plan.prompt_info(0)
            for step in steps:
                yield step
            return
        core = amended(core, prompt_logprobs=None, skip_reading_prefix_cache=False)
        with_arguments(core.sampling_params, {SENT: tokens})

    async with aclosing(backend.run(core)) as outputs:
        # Nothing is yielded until now: a first step tells the worker that prefill is over.
        first = await anext(outputs)
        if steps and params.structured_outputs and not first.outputs[0].token_ids:
            raise Diverged  # its grammar refused the sent tokens
        _check_finish(request, params, first.outputs[0])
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
                _check_finish(request, params, output)
            step = choice.advance(output)
            yield step


def _check_finish(
    request: GenerationRequest, params: SamplingParams, output: CompletionOutput
) -> None:
    if output.finish_reason in (None, "stop", "length"):
        return
    if params.structured_outputs:
        raise InvalidRequest(
            f"{grammar_field(request)}: allows no next token, or has a pattern that is too complex"
            " to follow, such as one with repetitions inside repetitions"
        )
    raise RuntimeError(f"vLLM ended the sequence with finish reason {output.finish_reason}")
