"""How large a job's result may get, as JSON. Producers have no tokenizer, so it is an estimate."""

from tokenq_schemas import limits
from tokenq_schemas.requests import GenerationRequest, Request

ASSUMED_TOKENS = 1024
"""For each choice of a job with no `max_tokens`."""
_JOB, _CHOICE, _TOKEN, _LOGPROB, _VECTOR = 640, 96, 16, 96, 6 * 1024


def output_tokens(request: Request) -> int:
    if not isinstance(request, GenerationRequest):
        return 0
    return request.sequences * _tokens_of_choice(request)


def _tokens_of_choice(request: GenerationRequest) -> int:
    return ASSUMED_TOKENS if request.max_tokens is None else request.max_tokens


def result_bytes(request: Request, prompt_tokens: int) -> int:
    if not isinstance(request, GenerationRequest):
        return _JOB + request.choices * _VECTOR
    alternatives = request.alternatives
    token = _TOKEN if alternatives is None else _TOKEN + _LOGPROB * (alternatives + 1)
    tokens = _tokens_of_choice(request)
    size = _JOB + request.choices * (_CHOICE + tokens * token * (4 if request.formatter else 1))
    if request.echo or "prompt_token_ids" in (request.outputs or ()):
        size += request.n * prompt_tokens * token
    if request.prompt_logprobs is not None:
        size += request.n * prompt_tokens * _LOGPROB * (request.prompt_logprobs + 1)
    return min(size, limits.MAX_OUTPUT_BYTES)
