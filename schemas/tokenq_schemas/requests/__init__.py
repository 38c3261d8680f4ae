"""What a job asks for. Producers validate it at submit, and workers again before running it."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from tokenq_schemas.fields import STRICT
from tokenq_schemas.requests.common import PRIORITIES, JobFields, Kind, Priority, Prompt
from tokenq_schemas.requests.generation import Effort, GenerationRequest, Output
from tokenq_schemas.requests.pooling import EmbeddingRequest, RerankRequest

__all__ = [
    "PRIORITIES",
    "REQUESTS",
    "Effort",
    "EmbeddingRequest",
    "GenerationRequest",
    "JobFields",
    "Kind",
    "Output",
    "Priority",
    "Prompt",
    "Request",
    "RequestLike",
    "RerankRequest",
    "given_salt",
    "has_images",
    "kind_in",
    "only_counts",
    "parse_request",
    "salt_of",
    "stored_json",
]

Request = GenerationRequest | EmbeddingRequest | RerankRequest
RequestLike = Request | Mapping[str, Any]
REQUESTS: dict[Kind, type[Request]] = {
    "generate": GenerationRequest,
    "embed": EmbeddingRequest,
    "rerank": RerankRequest,
}
_IMPLYING = "prompt", "messages", "input"


class _Kinded(BaseModel):
    model_config = {**STRICT, "extra": "ignore", "title": "Request"}

    kind: Kind


def kind_in(fields: Mapping[str, Any]) -> Kind:
    """The kind that fields give or imply. Raises `ValidationError` if they must give one."""
    if "kind" in fields or ("documents" in fields and fields.keys().isdisjoint(_IMPLYING)):
        return _Kinded.model_validate(fields).kind
    return "embed" if "input" in fields else "generate"


def parse_request(fields: RequestLike) -> Request:
    """Validate a request of any kind."""
    if type(fields) is not dict:
        if isinstance(fields, JobFields):
            return fields
        if not isinstance(fields, Mapping):
            return GenerationRequest.model_validate(fields)  # for its error
        fields = dict(fields)
    return REQUESTS[kind_in(fields)].model_validate(fields)


def stored_json(request: Request, exclude: set[str] | None = None) -> bytes:
    """Without defaults, and with its kind only where that is not implied."""
    body = request.__pydantic_serializer__.to_json(request, exclude_defaults=True, exclude=exclude)
    return b'{"kind":"rerank",' + body[1:] if request.kind == "rerank" else body


def has_images(request: Request) -> bool:
    return isinstance(request, GenerationRequest) and bool(request.images)


def only_counts(request: Request) -> bool:
    return isinstance(request, GenerationRequest) and request.count_only


def salt_of(request: Request) -> str | None:
    """Jobs share the engine's caches only if this is the same, so tenants never do."""
    return f"{request.tenant} {request.cache_salt or ''}" if request.tenant else request.cache_salt


def given_salt(request: Request) -> str | None:
    """The job's own, from a request whose `cache_salt` is what `salt_of` made of it."""
    salt = request.cache_salt
    return salt.partition(" ")[2] or None if salt and request.tenant else salt
