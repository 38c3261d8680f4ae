"""OpenAI's routes."""

from functools import partial

from fastapi import APIRouter, Response
from pydantic import BaseModel

from tokenq.gateway.answering import Answer
from tokenq.gateway.caller import Caller, KeyHolder
from tokenq.gateway.document import RUNS_A_JOB, WHOLE_OR_STREAM, takes
from tokenq.gateway.errors import ApiError, documented
from tokenq.gateway.openai.chunks import Chunker
from tokenq.gateway.streaming import Deferred
from tokenq_schemas.openai import shapes
from tokenq_schemas.openai.requests import ChatBody, CompletionBody, EmbeddingBody, GenerationBody
from tokenq_schemas.requests import EmbeddingRequest

router = APIRouter(prefix="/v1", tags=["OpenAI"], responses=documented(404))

_GENERATES = RUNS_A_JOB | WHOLE_OR_STREAM


class Model(BaseModel):
    id: str
    object: str = "model"
    created: int
    owned_by: str = "tokenq"
    root: str
    parent: str | None
    max_model_len: int | None


class ModelList(BaseModel):
    object: str = "list"
    data: list[Model]


@router.post("/completions", responses=_GENERATES, openapi_extra=takes("CompletionBody"))
async def completions(caller: KeyHolder) -> Response:
    """Continue a prompt. Closing the connection cancels the job."""
    return await _generate(caller, CompletionBody, shapes.CompletionShape)


@router.post("/chat/completions", responses=_GENERATES, openapi_extra=takes("ChatBody"))
async def chat_completions(caller: KeyHolder) -> Response:
    """Answer a chat. Closing the connection cancels the job."""
    return await _generate(caller, ChatBody, shapes.ChatShape)


@router.post("/embeddings", responses=RUNS_A_JOB, openapi_extra=takes("EmbeddingBody"))
async def embeddings(caller: KeyHolder) -> Response:
    """Embed texts."""
    options, fields = EmbeddingBody.read(await caller.body())
    request = EmbeddingRequest.model_validate(fields)
    options.check_tokenizer(request)
    job = await caller.submit(request)
    shape = partial(shapes.embeddings, packed=options.encoding_format == "base64")
    return await Answer(caller, job, options).whole(shape)


@router.get("/models")
async def models(caller: KeyHolder) -> ModelList:
    """Every model and adapter that takes the caller's jobs, whether or not a worker is up."""
    return ModelList(
        data=[
            Model(
                id=name,
                created=int(min((worker.started_at for worker in model.workers), default=0)),
                root=model.name,
                parent=None if name == model.name else model.name,
                max_model_len=model.context,
            )
            for model in await caller.gateway.client.models()
            for name in (model.name, *model.aliases)
            if name in (caller.tenant.models or [name])
        ]
    )


@router.get("/models/{name:path}")
async def model(caller: KeyHolder, name: str) -> Model:
    """One of the models."""
    for known in (await models(caller)).data:
        if known.id == name:
            return known
    raise ApiError(404, "model_not_found", f"unknown model {name!r:.200}", "model")


async def _generate(
    caller: Caller, dialect: type[GenerationBody], shape_of: type[shapes.Shape]
) -> Response:
    options, fields = dialect.read(await caller.body())
    shape = shape_of(options, options.request(fields))
    answer = Answer(caller, await caller.submit(shape.request), options)
    if options.stream:
        return Deferred(partial(answer.streamed, partial(Chunker, shape), shape.request.model))
    return await answer.whole(shape.whole)
