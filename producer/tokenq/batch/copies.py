"""Rows that must get the same answer. The first is computed, and the others are its copies."""

from hashlib import blake2b

from pydantic_core import from_json, to_json

from tokenq.batch.rows import Row
from tokenq_schemas.requests import GenerationRequest, Request
from tokenq_schemas.results import Result


def identity(request: Request, as_json: bytes) -> bytes | None:
    """Equal for such rows. None for a row that is sampled with no seed."""
    if isinstance(request, GenerationRequest) and not (
        request.temperature == 0 or request.top_k == 1 or request.seed is not None
    ):
        return None
    if request.metadata is not None:
        as_json = to_json(request.model_copy(update={"metadata": None}), exclude_none=True)
    return blake2b(as_json, digest_size=16).digest()


def result_for(copy: Row, job_id: str, result: Result) -> Result:
    metadata = from_json(copy.request).get("metadata") if result.metadata is not None else None
    return result.model_copy(update={"job_id": job_id, "metadata": metadata})
