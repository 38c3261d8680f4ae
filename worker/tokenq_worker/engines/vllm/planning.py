"""Works out what to ask of the engine for a job. Nothing here touches the engine core."""

from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from vllm import PoolingParams, SamplingParams
from vllm.entrypoints.openai.completion.protocol import CompletionRequest
from vllm.entrypoints.serve.utils.api_utils import get_max_tokens
from vllm.sampling_params import RequestOutputKind
from vllm.v1.engine import EngineCoreRequest

from tokenq_schemas.errors import InvalidRequest
from tokenq_schemas.requests import EmbeddingRequest, GenerationRequest, Request, RerankRequest
from tokenq_worker.engines.protocol import PromptInfo, Step
from tokenq_worker.engines.vllm import refusals
from tokenq_worker.engines.vllm.backend import Backend
from tokenq_worker.engines.vllm.parsing import MessageParser, parser_factory
from tokenq_worker.engines.vllm.rendering import (
    Rendered,
    chat_characters,
    render_chat,
    render_prompts,
)
from tokenq_worker.engines.vllm.scoring import render_pairs
from tokenq_worker.engines.vllm.vision import ImageParts

_AS_IN_VLLM = {
    "temperature", "top_p", "top_k", "min_p", "seed", "presence_penalty", "frequency_penalty",
    "repetition_penalty", "allowed_token_ids", "bad_words", "stop_token_ids", "min_tokens",
    "include_stop_str_in_output", "ignore_eos", "skip_special_tokens",
    "spaces_between_special_tokens", "response_format", "structured_outputs",
}  # fmt: skip
_AS_IN_VLLM_CHAT = _AS_IN_VLLM | {
    "tools", "tool_choice", "parallel_tool_calls", "reasoning_effort", "chat_template_kwargs",
    "add_generation_prompt", "continue_final_message",
}  # fmt: skip
_LEAST_TOP_P = 1e-9  # the sampler has 32 bits, in which the smallest values become 0
_CHECKPOINT_SECONDS = 0.25
_MAX_STREAM_INTERVAL = 16


@dataclass(frozen=True, slots=True)
class Plan:
    """One prompt of a job, checked and ready to run."""

    index: int
    rendered: Rendered
    core: EngineCoreRequest
    stop: list[str] | None = None
    """Stop strings are matched here in the worker, which does its own detokenizing."""
    new_parser: Callable[[], MessageParser] | None = None

    def prompt_info(self, cached_tokens: int | None) -> PromptInfo:
        text = self.rendered.input.get("prompt")
        return PromptInfo(self.index, self.core.prompt_token_ids, cached_tokens or 0, text)


async def make_plans(
    backend: Backend, job_id: str, request: Request, images: ImageParts
) -> list[Plan]:
    if request.kind == "rerank":
        return _plan_scores(backend, job_id, request)
    if request.kind == "embed":
        return await _plan_embeddings(backend, job_id, request)
    return await _plan_generation(backend, job_id, request, images)


async def count_tokens(
    backend: Backend, request: GenerationRequest, images: ImageParts
) -> list[Step]:
    _, prompts = await _render(backend, request, images)
    counts = (len(prompt.input["prompt_token_ids"]) for prompt in prompts)
    return [
        Step(index, "", [], "stop", extras={"num_input_tokens": count})
        for index, count in enumerate(counts)
    ]


def is_heavy(request: Request) -> bool:
    """Whether planning may take long enough for other jobs' streams to notice."""
    prompts = request.prompts
    if request.kind == "rerank":  # which is not tokenized on vLLM's thread
        size = sum(len(request.query) + len(text) for text in prompts)
        has_variables = bool(request.instruction or request.chat_template_kwargs)
        return len(prompts) > 16 or size > 8192 or has_variables
    if len(prompts) > 8 or any(len(prompt) > 8192 for prompt in prompts):
        return True
    return isinstance(request, GenerationRequest) and bool(
        request.tools
        or request.bad_words
        or request.chat_template_kwargs
        or _parts(request) > 64
        or chat_characters(request) > 8192
    )


def _parts(request: GenerationRequest) -> int:
    return sum(
        len(content if isinstance(content := item.get("content"), list) else ".")
        + len(item.get("tool_calls") or ())
        for item in request.messages or ()
    )


async def _plan_embeddings(backend: Backend, job_id: str, request: EmbeddingRequest) -> list[Plan]:
    with refusals.blaming("input"):
        prompts = await render_prompts(backend, request)
    params = PoolingParams(task="embed", dimensions=request.dimensions)
    with refusals.blaming("dimensions" if request.dimensions else "input"):
        return [
            Plan(index, prompt, _core_request(backend, job_id, request, prompt, params))
            for index, prompt in enumerate(prompts)
        ]


def _plan_scores(backend: Backend, job_id: str, request: RerankRequest) -> list[Plan]:
    with refusals.blaming("documents"):
        return [
            Plan(index, prompt, _core_request(backend, job_id, request, prompt, params))
            for index, (prompt, params) in enumerate(render_pairs(backend, request))
        ]


async def _render(
    backend: Backend, request: GenerationRequest, images: ImageParts
) -> tuple[Any, list[Rendered]]:
    """The request as vLLM has it, and its prompts."""
    with refusals.blaming(refusals.prompt_field(request)):
        if request.messages:
            fields = _fields(request, _AS_IN_VLLM_CHAT)
            asked, prompt = await render_chat(backend, request, fields, images)
            return asked, [prompt]
        asked = CompletionRequest(prompt=[0], **_fields(request, _AS_IN_VLLM))
        return asked, await render_prompts(backend, request)


async def _plan_generation(
    backend: Backend, job_id: str, request: GenerationRequest, images: ImageParts
) -> list[Plan]:
    field = refusals.prompt_field(request)
    asked, prompts = await _render(backend, request, images)
    with refusals.blaming(field):
        params = _sampling_params(backend, request, asked)
    stop, params.stop = [*params.stop, *_stop_strings(request)], []

    # vLLM checks the first prompt, as the others differ only in length, and not the constraint.
    constraint, params.structured_outputs = params.structured_outputs, None
    with refusals.blaming(field):
        first = _core_request(backend, job_id, request, prompts[0], params)
    first.sampling_params.structured_outputs = constraint
    first.reasoning_ended = True  # a grammar applies at once, unless a chat's parser says otherwise
    refusals.check_sampling(backend, first.sampling_params)
    new_parser = parser_factory(backend, asked, first, request.stream) if request.messages else None
    plans = []
    for index, prompt in enumerate(prompts):
        tokens = prompt.input["prompt_token_ids"]
        core = amended(first, max_tokens=_max_tokens(backend, request, len(tokens)))
        core.prompt_token_ids = tokens
        plans.append(Plan(index, prompt, core, stop, new_parser))
    return plans


def amended(core: EngineCoreRequest, **changes: object) -> EngineCoreRequest:
    """A copy with other sampling parameters."""
    core = copy(core)
    core.sampling_params = copy(core.sampling_params)
    for name, value in changes.items():
        setattr(core.sampling_params, name, value)
    return core


def _fields(request: GenerationRequest, names: set[str]) -> dict[str, Any]:
    fields = {name: value for name in names if (value := getattr(request, name)) not in (None, [])}
    for name in fields.keys() & {"tools", "tool_choice", "response_format", "structured_outputs"}:
        fields[name] = deepcopy(fields[name])  # vLLM changes them in place
    return fields


def _stop_strings(request: GenerationRequest) -> list[str]:
    return [request.stop] if isinstance(request.stop, str) else request.stop or []


def _sampling_params(backend: Backend, request: GenerationRequest, asked: Any) -> SamplingParams:
    if request.logit_bias:
        asked.logit_bias = {int(token): bias for token, bias in request.logit_bias.items()}
    params = asked.to_sampling_params(backend.info.context, backend.sampling_defaults)
    params.output_kind = RequestOutputKind.DELTA
    params.detokenize = False
    params.top_p = max(params.top_p, _LEAST_TOP_P)
    params.logprobs = request.alternatives
    ranked = (request.best_of or 0) > request.n or request.use_beam_search
    if params.logprobs is None and (ranked or "cumulative_logprob" in (request.outputs or ())):
        params.logprobs = 0
    wanted = (request.prompt_logprobs, echoed_alternatives(request))
    params.prompt_logprobs = max((count for count in wanted if count is not None), default=None)
    params.skip_reading_prefix_cache = params.prompt_logprobs is not None
    if (ranked or not request.stream) and not request.stop:
        steps = int(_CHECKPOINT_SECONDS / max(backend.stats.step_seconds, 1e-3))
        params.stream_interval = max(1, min(steps, _MAX_STREAM_INTERVAL))
    return params


def echoed_alternatives(request: GenerationRequest) -> int | None:
    """Like `request.alternatives`, for the prompt's entries. A chat does not echo its prompt."""
    return request.alternatives if request.echo and not request.messages else None


def _max_tokens(backend: Backend, request: GenerationRequest, prompt_tokens: int) -> int:
    most: int = get_max_tokens(
        backend.info.context,
        1 if request.max_tokens == 0 else request.max_tokens,  # vLLM cannot just score a prompt
        prompt_tokens,
        backend.sampling_defaults,
        backend.max_tokens_cap,
    )
    if request.min_tokens > most:
        raise InvalidRequest(f"min_tokens: is above the model's limit of {most} output tokens")
    return most


def _core_request(
    backend: Backend,
    job_id: str,
    request: Request,
    prompt: Rendered,
    params: SamplingParams | PoolingParams,
) -> EngineCoreRequest:
    core = backend.llm.input_processor.process_inputs(
        job_id,
        prompt.input,
        params,
        backend.tasks,
        lora_request=backend.models.lora_requests.get(request.model),
    )
    if request.cache_salt:  # hashed, because external caches choke on some characters
        core.cache_salt = sha256(request.cache_salt.encode()).hexdigest()
    return core
