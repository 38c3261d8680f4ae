"""Anthropic's routes."""

from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal

from fastapi import APIRouter, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.routing import Match
from starlette.types import Scope

from tokenq.gateway.answering import Answer
from tokenq.gateway.anthropic.chunks import Chunker
from tokenq.gateway.caller import KeyHolder
from tokenq.gateway.document import RUNS_A_JOB, WHOLE_OR_STREAM, takes
from tokenq.gateway.errors import speaks_anthropic
from tokenq.gateway.openai import routes as openai
from tokenq.gateway.streaming import Deferred
from tokenq_schemas.anthropic import shapes
from tokenq_schemas.anthropic.requests import CountTokensBody, MessagesBody
from tokenq_schemas.openai.requests import Fields


class AnthropicProblem(BaseModel):
    type: str
    message: str


class AnthropicError(BaseModel):
    type: Literal["error"]
    error: AnthropicProblem
    request_id: str | None


class _AnthropicRoute(APIRoute):
    """Leaves a path that both APIs have to OpenAI's, unless the caller is one of Anthropic's."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        match, found = super().matches(scope)
        return (
            (match, found) if match is Match.NONE or speaks_anthropic(scope) else (Match.NONE, {})
        )


router = APIRouter(prefix="/v1", tags=["Anthropic"], route_class=_AnthropicRoute)

_FAILURES: dict[int | str, dict[str, Any]] = {
    status: {"model": AnthropicError} for status in RUNS_A_JOB
}
_GENERATES = _FAILURES | WHOLE_OR_STREAM


@router.post("/messages", responses=_GENERATES, openapi_extra=takes("MessagesBody"))
async def messages(caller: KeyHolder) -> Response:
    """Answer a chat. Closing the connection cancels the job."""
    options, fields = MessagesBody.read(await caller.body())
    request = options.request(fields)
    answer = Answer(caller, await caller.submit(request), options)
    if options.stream:
        return Deferred(partial(answer.streamed, partial(Chunker, options), request.model))
    return await answer.whole(partial(shapes.whole, options))


@router.post("/messages/count_tokens", responses=_FAILURES, openapi_extra=takes("CountTokensBody"))
async def count_tokens(caller: KeyHolder) -> Response:
    """The tokens of a chat's prompt, by a worker's own template and tokenizer."""
    options, fields = CountTokensBody.read(await caller.body())
    job = await caller.submit(options.request(fields))
    return await Answer(caller, job, options).whole(shapes.token_count)


@router.get("/models", include_in_schema=False)
async def anthropic_models(caller: KeyHolder) -> Fields:
    """All in one page."""
    data = [_model_info(model) for model in (await openai.models(caller)).data]
    first, last = (data[0]["id"], data[-1]["id"]) if data else (None, None)
    return {"data": data, "has_more": False, "first_id": first, "last_id": last}


@router.get("/models/{name:path}", include_in_schema=False)
async def anthropic_model(caller: KeyHolder, name: str) -> Fields:
    return _model_info(await openai.model(caller, name))


def _model_info(model: openai.Model) -> Fields:
    return {
        "type": "model",
        "id": model.id,
        "display_name": model.id,
        "created_at": datetime.fromtimestamp(model.created, UTC),
        "lifecycle": "active",
        "max_input_tokens": model.max_model_len,
        "max_tokens": model.max_model_len,
    }
