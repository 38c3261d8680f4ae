"""Reranking, at each path that `vllm serve` has for it."""

from functools import partial

from fastapi import APIRouter, Response

from tokenq.gateway.answering import Answer
from tokenq.gateway.caller import KeyHolder
from tokenq.gateway.document import RUNS_A_JOB, takes
from tokenq_schemas.openai import shapes
from tokenq_schemas.openai.requests import RerankBody

router = APIRouter(tags=["Rerank"], responses=RUNS_A_JOB)


@router.post("/rerank", include_in_schema=False)
@router.post("/v2/rerank", include_in_schema=False)
@router.post("/v1/rerank", openapi_extra=takes("RerankBody"))
async def rerank(caller: KeyHolder) -> Response:
    """Score documents against a query, the best first. Also at `/rerank` and `/v2/rerank`."""
    options, fields = RerankBody.read(await caller.body())
    request = options.request(fields)
    job = await caller.submit(request)
    return await Answer(caller, job, options).whole(partial(shapes.ranking, options, request))
