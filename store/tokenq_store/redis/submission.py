"""Puts requests into the form that submit.lua takes, and reads its refusals."""

from secrets import token_hex
from typing import Any

from pydantic_core import to_json

from tokenq_schemas import limits
from tokenq_schemas.errors import InvalidRequest, JobConflict, QueueFull, TokenqError, UnknownModel
from tokenq_schemas.parsing import check_items
from tokenq_schemas.prefixes import BYTES_PER_TOKEN, prefix_hashes, prompt_bytes
from tokenq_schemas.requests import GenerationRequest, Request, kind_of
from tokenq_schemas.settings import Settings

Row = tuple[str, str, str, str, bytes, int, str, bytes | str]
"""One job's arguments to submit.lua."""
REQUEST_COLUMN = 4

_IDENTITY = {"job_id", "idempotency_key"}  # not part of what makes two requests the same


class RowMaker:
    def __init__(self, settings: Settings) -> None:
        self._model = settings.model or ""
        self._retention = settings.model_dump(include={"result_ttl", "log_ttl"}, exclude_unset=True)

    def __call__(self, request: Request, **stored: str) -> Row:
        """`stored` are further fields for the job's record."""
        exclude = _IDENTITY if request.job_id or request.idempotency_key else None  # None is faster
        body = request.__pydantic_serializer__.to_json(
            request, exclude_defaults=True, exclude=exclude
        )
        if len(body) > limits.MAX_REQUEST_BYTES:
            raise InvalidRequest(
                f"the request is {len(body)} bytes as JSON; the limit is {limits.MAX_REQUEST_BYTES}"
            )
        check_items(body)
        model = request.model or self._model
        size, prefix = len(body), ""
        if isinstance(request, GenerationRequest):
            prompt = prompt_bytes(request)
            prefix = prefix_hashes(prompt, f"{model}\0{request.cache_salt}")
            if isinstance(request.prompt, str) or len(request.prompts) <= 1:
                size = len(prompt)
        options = self._options(request) | stored
        return (
            request.job_id or token_hex(16),
            model,
            request.priority,
            kind_of(request),
            body,
            size // BYTES_PER_TOKEN + 1,
            prefix,
            to_json(options) if options else "",
        )

    def _options(self, request: Request) -> dict[str, Any]:
        options = self._retention.copy()
        if request.idempotency_key:
            options["key"] = request.idempotency_key
        if request.timeout:
            options["timeout"] = request.timeout
        if request.queue_timeout:
            options["queue_timeout"] = request.queue_timeout
        if request.webhook:
            options["webhook"] = request.webhook
        if request.metadata is not None:
            options["metadata"] = to_json(request.metadata).decode()
        if (sequences := request.sequences) > 1:
            options["sequences"], options["choices"] = sequences, request.choices
        return options


def refusal_error(refusal: list[Any]) -> TokenqError:
    match refusal:
        case ["conflict", job_id]:
            return JobConflict(
                f"job {job_id} already has this job_id or idempotency_key, for a different request"
                " or model"
            )
        case ["unknown_model", name, models, aliases]:
            return _unknown_model(name, sorted(models + aliases))
        case ["wrong_kind", name, "embed"]:
            return InvalidRequest(f"model: {name} makes embeddings and cannot generate text")
        case ["wrong_kind", name, _]:
            return InvalidRequest(f"model: {name} generates text and cannot make embeddings")
        case _:
            _, model, priority, depth, oldest_age = refusal
            # The queue turns over in about the age of its oldest job. Wait for 1% of that.
            retry_after = min(max(round(oldest_age / 1e6 / 100), 1), 60)
            return QueueFull(
                f"{depth} {priority} jobs are waiting for {model}: retry in {retry_after} s, add"
                " workers, or raise TOKENQ_MAX_QUEUED",
                retry_after,
            )


def _unknown_model(name: str, known: list[str]) -> UnknownModel:
    if not known:
        return UnknownModel(
            "no worker has registered a model in this Redis: start one with `tokenq dev` or"
            " `tokenq worker --model NAME`"
        )
    problem = f"unknown model {name!r}" if name else "there are several models"
    return UnknownModel(f"{problem}: set model or TOKENQ_MODEL to one of {', '.join(known)}")
