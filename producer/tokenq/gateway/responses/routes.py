"""The routes of OpenAI's Responses API."""

import time
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic_core import to_json

from tokenq.gateway.answering import Answer
from tokenq.gateway.caller import JOB_HEADER, KeyHolder, aside
from tokenq.gateway.document import RUNS_A_JOB, WHOLE, WHOLE_OR_STREAM, takes
from tokenq.gateway.errors import ApiError, documented, invalid
from tokenq.gateway.responses.events import ResponseEvents
from tokenq.gateway.responses.resuming import Follower
from tokenq.gateway.responses.stored import Stored, not_found, shape_of
from tokenq.gateway.streaming import Deferred
from tokenq_schemas.errors import JobNotFound
from tokenq_schemas.events import State
from tokenq_schemas.openai.requests import Fields
from tokenq_schemas.openai.response_items import items_of
from tokenq_schemas.openai.response_shape import ResponseShape, token_count
from tokenq_schemas.openai.responses import ResponsesBody
from tokenq_schemas.requests import GenerationRequest
from tokenq_store.redis.turns import Turn

router = APIRouter(prefix="/v1/responses", tags=["OpenAI's Responses"], responses=documented(404))

_Number = Annotated[int | None, Query(ge=-1, description="The last `sequence_number` seen.")]


@router.post("", responses=RUNS_A_JOB | WHOLE_OR_STREAM, openapi_extra=takes("ResponsesBody"))
async def create_response(caller: KeyHolder) -> Response:
    """Answer some input. Without `background`, closing the connection cancels the job.

    `model` is required here, as at OpenAI. An empty one is the default.
    """
    if (body := await caller.body()).get("model") is None:
        raise invalid('model: Field required: give a name, or "" for the default')
    options, fields = ResponsesBody.read(body)
    stored = Stored(caller)
    request, turns = await _chat(stored, options, fields)
    shape = ResponseShape.of(options, request, time.time())
    if options.background:
        await stored.need_archive("for background=true")
    record = await aside(bool(request.images), partial(stored.fields, shape, turns))
    job = await caller.submit(request, **record)
    if not options.background:
        answer = Answer(caller, job, options)
        if options.stream:
            return Deferred(partial(answer.streamed, partial(ResponseEvents, shape), request.model))
        return await answer.whole(shape.whole)
    job_id, model = stored.outer_id(job.id), request.model or (await job.info()).model
    if options.stream:
        return Follower(caller, job.id, ResponseEvents(shape, job_id, model, after=-1)).new()
    return _shown(shape.envelope(job_id, model, State.QUEUED), {JOB_HEADER: job_id})


@router.post("/input_tokens", responses=RUNS_A_JOB | WHOLE, openapi_extra=takes("ResponsesBody"))
async def count_input_tokens(caller: KeyHolder) -> Response:
    """The tokens of a response's prompt, by a worker's own template and tokenizer."""
    options, fields = ResponsesBody.read(await caller.body() | {"store": False})
    request, _ = await _chat(Stored(caller), options, fields | {"count_only": True})
    return await Answer(caller, await caller.submit(request), options).whole(token_count)


@router.post("/compact", include_in_schema=False)
async def compact_response() -> Response:
    """Or `compact` would be taken for a response's id."""
    raise ApiError(404, "no_such_route", "compaction is not supported: send a shorter input")


@router.get("/{response_id}", responses=documented(410) | WHOLE_OR_STREAM)
async def retrieve_response(
    caller: KeyHolder, response_id: str, stream: bool = False, starting_after: _Number = None
) -> Response:
    """The response as it stands or, with `stream`, its events."""
    stored = Stored(caller)
    if not stream:
        if starting_after is not None:
            raise invalid("starting_after: needs stream=true")
        return _shown(await stored.whole(response_id))
    record = await stored.record(response_id, "model")
    job_id, after = stored.outer_id(record.id), -1 if starting_after is None else starting_after
    events = ResponseEvents(shape_of(record), job_id, record.fields["model"], after)
    return await Follower(caller, record.id, events).resumed()


@router.post("/{response_id}/cancel", responses=WHOLE)
async def cancel_response(caller: KeyHolder, response_id: str) -> Response:
    """End the response now and discard its output. One that has ended stays as it is."""
    stored = Stored(caller)
    await caller.gateway.client.job((await stored.record(response_id)).id).cancel()
    return _shown(await stored.whole(response_id))


@router.delete("/{response_id}", responses=WHOLE)
async def delete_response(caller: KeyHolder, response_id: str) -> Response:
    """Cancel the response if it has not ended, and remove it. Later ones keep their input."""
    try:
        await caller.gateway.client.job(Stored(caller).inner_id(response_id)).delete()
    except JobNotFound:
        raise not_found(response_id) from None
    return _shown({"id": response_id, "object": "response", "deleted": True})


@router.get("/{response_id}/input_items", responses=WHOLE)
async def list_input_items(
    caller: KeyHolder,
    response_id: str,
    after: Annotated[str, Query(description="The id of the last item of the page before.")] = "",
    limit: Annotated[int, Query(ge=1, le=100)] = 20,
    order: Literal["asc", "desc"] = "desc",
) -> Response:
    """All that the response was given, with the input and output of the earlier ones."""
    stored = Stored(caller)
    items: dict[str, Fields] = {}
    for turn in (await stored.turns(response_id))[1]:
        for at, item in enumerate(turn.items):
            if (name := item.get("id")) is None or name in items:  # or a page could come twice
                name = f"in_{stored.outer_id(turn.job_id or '')}_{at}"
            items[name] = item
    ids = list(items if order == "asc" else reversed(items))
    if after and after not in items:
        raise invalid("after: is not the id of one of this response's input items")
    rest = ids[ids.index(after) + 1 :] if after else ids
    page = rest[:limit]
    return _shown(
        {
            "object": "list",
            "data": [{"status": "completed", **items[name], "id": name} for name in page],
            "first_id": page[0] if page else "",
            "last_id": page[-1] if page else "",
            "has_more": len(rest) > limit,
        }
    )


async def _chat(
    stored: Stored, options: ResponsesBody, fields: Fields
) -> tuple[GenerationRequest, list[Turn]]:
    turns = await stored.chain(options.previous_response_id, items_of(fields.pop("input")))
    return options.chat([item for turn in turns for item in turn.items], fields), turns


def _shown(body: Fields, headers: dict[str, str] | None = None) -> Response:
    headers = {"cache-control": "no-store", **(headers or {})}
    return Response(to_json(body), 200, headers, "application/json")
