"""How large a job is, and its result as JSON. Producers have no tokenizer, so they estimate."""

from tokenq_schemas import limits
from tokenq_schemas.errors import InvalidRequest
from tokenq_schemas.requests import GenerationRequest, Request

ASSUMED_TOKENS = 1024
"""For each choice of a job with no `max_tokens`."""
_JOB, _CHOICE, _TOKEN, _LOGPROB, _VECTOR = 640, 96, 16, 96, 6 * 1024


def check_size(request: Request, size: int) -> None:
    """`size` is that of the request as JSON."""
    if size <= limits.MAX_REQUEST_BYTES:
        return
    images = request.images.values() if request.kind == "generate" else ()
    rest = size - sum(len(data) + data.count("\n") + data.count("\r") for data in images)
    for what, its_size, limit in (
        ("as JSON", size, limits.MAX_BODY_BYTES if images else limits.MAX_REQUEST_BYTES),
        ("as JSON without its images", rest, limits.MAX_REQUEST_BYTES),
    ):
        if its_size > limit:
            raise InvalidRequest(f"the request is {its_size} bytes {what}; the limit is {limit}")


def output_tokens(request: Request) -> int:
    if request.kind != "generate":
        return 0
    return request.sequences * _tokens_of_choice(request)


def _tokens_of_choice(request: GenerationRequest) -> int:
    if request.count_only:
        return 0
    return ASSUMED_TOKENS if request.max_tokens is None else request.max_tokens


def result_bytes(request: Request, prompt_tokens: int) -> int:
    if request.kind != "generate":
        return _JOB + request.choices * (_VECTOR if request.kind == "embed" else 2 * _CHOICE)
    alternatives = request.alternatives
    token = _TOKEN if alternatives is None else _TOKEN + _LOGPROB * (alternatives + 1)
    tokens = _tokens_of_choice(request)
    size = _JOB + request.choices * (_CHOICE + tokens * token * (4 if request.formatter else 1))
    if request.echo or "prompt_token_ids" in (request.outputs or ()):
        size += request.n * prompt_tokens * token
    if request.prompt_logprobs is not None:
        size += request.n * prompt_tokens * _LOGPROB * (request.prompt_logprobs + 1)
    return min(size, limits.MAX_OUTPUT_BYTES)
