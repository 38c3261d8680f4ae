"""Refuses what vLLM would clamp in silence, or accept and then die of."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from pydantic import ValidationError
from vllm import SamplingParams, envs
from vllm.exceptions import VLLMClientError

from tokenq_schemas import limits
from tokenq_schemas.errors import InvalidRequest, context_overflow, describe
from tokenq_schemas.requests import GenerationRequest, Prompt, Request, only_counts
from tokenq_worker.engines.vllm.backend import Backend
from tokenq_worker.engines.vllm.logs import one_line
from tokenq_worker.engines.vllm.lora import adapts_head

_MAX_STOP_IDS = 128
"""With `min_tokens`, end-of-sequence ids included. vLLM's GPU sampler holds no more."""


@contextmanager
def blaming(field: str) -> Iterator[None]:
    """Turn vLLM's refusals into ours. `field` is at fault unless vLLM names another."""
    try:
        yield
    except ValidationError as error:
        raise InvalidRequest(describe(error)) from None
    except (VLLMClientError, ValueError) as error:
        named = getattr(error, "parameter", None)
        field = named if named in GenerationRequest.model_fields else field
        raise InvalidRequest(f"{field}: {one_line(Exception(*error.args[:1]))}") from None


def prompt_field(request: Request, item: Prompt | None = None) -> str:
    """With the place of `item`, if that is one of several prompts."""
    place = f".{request.prompts.index(item)}" if item and len(request.prompts) > 1 else ""
    if isinstance(request, GenerationRequest):
        return "messages" if request.messages else f"prompt{place}"
    return f"input{place}" if request.kind == "embed" else f"documents{place}"


def most_tokens(backend: Backend, request: Request) -> int:
    """A count may go past the context, as that is often what its caller wants to know."""
    context = backend.info.context
    return max(2 * context, limits.MAX_COUNTED_TOKENS) if only_counts(request) else context


def check_characters(
    backend: Backend, request: Request, characters: int, item: str | None = None
) -> None:
    """Spare the tokenizer a text that cannot fit, however it is split."""
    most = most_tokens(backend, request) * backend.tokenizer.max_chars_per_token
    if characters > most and request.truncate_prompt_tokens is None:
        raise too_long(backend, request, f"{characters} characters", item)


def check_prompt(
    backend: Backend, request: Request, tokens: Sequence[int], item: Prompt | None = None
) -> None:
    if not tokens:
        raise InvalidRequest(f"{prompt_field(request, item)}: has no tokens")
    if len(tokens) + output_room(request)[0] > most_tokens(backend, request):
        raise too_long(backend, request, f"{len(tokens)} tokens", item)
    check_token_ids(backend, prompt_field(request), tokens)


def too_long(backend: Backend, request: Request, size: str, item: Prompt | None) -> InvalidRequest:
    field, context = prompt_field(request, item), backend.info.context
    return context_overflow(field, context, size + output_room(request)[1])


def output_room(request: Request) -> tuple[int, str]:
    """How much of the context the prompt must leave free, and why."""
    if request.kind == "rerank":
        return 0, " with the query"
    if not isinstance(request, GenerationRequest) or request.count_only:
        return 0, ""
    for field in ("min_tokens",) if request.clamp_max_tokens else ("max_tokens", "min_tokens"):
        if wanted := getattr(request, field):
            return wanted, f" plus {field}={wanted}"
    return 1, " plus 1 of output"


def in_vocabulary(backend: Backend, tokens: Collection[int]) -> bool:
    """vLLM lets through ids that only the tokenizer knows, and the model dies of them."""
    return not tokens or 0 <= min(tokens) <= max(tokens) < backend.model_config.get_vocab_size()


def check_token_ids(backend: Backend, field: str, tokens: Collection[int]) -> None:
    if not in_vocabulary(backend, tokens):
        size = backend.model_config.get_vocab_size()
        raise InvalidRequest(f"{field}: has a token id outside the model's vocabulary of {size}")


def check_sampling(backend: Backend, params: SamplingParams) -> None:
    """Takes the parameters as the engine core will get them."""
    if params.prompt_logprobs is not None and adapts_head(backend.llm.vllm_config.lora_config):
        raise InvalidRequest(
            "prompt_logprobs, or echo with logprobs: needs a worker with no LoRA on the output "
            "head; start it with --lora-target-modules that leave out lm_head"
        )
    if params.structured_outputs and backend.model_config.is_diffusion:
        raise InvalidRequest("a diffusion model cannot follow a grammar")
    bad_words = params.bad_words_token_ids or []
    bad_tokens = [token for word in bad_words for token in word]
    check_token_ids(backend, "bad_words", bad_tokens)
    if len(bad_tokens) > (most := envs.VLLM_MAX_BAD_WORDS_TOTAL_TOKENS):
        raise InvalidRequest(f"bad_words: make {len(bad_tokens)} tokens; the limit is {most}")
    stops = params.all_stop_token_ids if params.min_tokens else set()
    if len(stops) > _MAX_STOP_IDS:
        raise InvalidRequest(f"stop_token_ids: with min_tokens, the limit is {_MAX_STOP_IDS}")
    # With every token ruled out, the sampler works on NaN.
    if params.allowed_token_ids:
        if params.structured_outputs:
            raise InvalidRequest("allowed_token_ids: cannot be combined with a grammar")
        if not set(params.allowed_token_ids) - stops - {word[-1] for word in bad_words}:
            raise InvalidRequest("allowed_token_ids: bad_words or min_tokens rule out all of them")
