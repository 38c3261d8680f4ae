"""Rows that must get the same answer. The first is computed, and the others are its copies."""

from hashlib import blake2b

from pydantic_core import from_json, to_json

from tokenq.batch.rows import Row
from tokenq_schemas.requests import GenerationRequest, Request
from tokenq_schemas.results import Result

_NO_SEED = None, -1  # as vLLM reads it


def identity(request: Request, as_json: bytes) -> bytes | None:
    """Equal for such rows. None for a row that is sampled with no seed."""
    if isinstance(request, GenerationRequest):
        if request.temperature != 0 and request.top_k != 1 and request.seed in _NO_SEED:
            return None
    elif request.metadata is not None:  # of a generation, the worker's formatter may read it
        fields = from_json(as_json)
        del fields["metadata"]
        as_json = to_json(fields)
    return blake2b(as_json, digest_size=16).digest()


def result_for(copy: Row, job_id: str, result: Result) -> Result:
    metadata = from_json(copy.request).get("metadata") if b'"metadata"' in copy.request else None
    return result.model_copy(update={"job_id": job_id, "metadata": metadata})
