"""The jobs API: jobs that outlive connections."""

from contextlib import aclosing, suppress
from typing import Annotated

from fastapi import APIRouter, Header, Query, Response
from pydantic import BaseModel
from starlette.types import Send

from tokenq.async_client import AsyncJob
from tokenq.gateway.caller import JOB_HEADER, Caller, KeyHolder, Reader
from tokenq.gateway.document import EVENT_STREAM, takes
from tokenq.gateway.errors import documented, invalid, translate
from tokenq.gateway.streaming import Deferred, EventStream, batches, hold, unless
from tokenq_schemas.archive import JobFilter, JobPage
from tokenq_schemas.errors import TokenqError, WaitTimeout
from tokenq_schemas.events import Event
from tokenq_schemas.requests import parse_request
from tokenq_schemas.results import JobInfo, Result
from tokenq_store.redis.tenant_records import MAX_TOKEN_LIFETIME

router = APIRouter(prefix="/v1/jobs", tags=["Jobs"], responses=documented(404))

MAX_WAIT = 300
_UNCACHED = {"cache-control": "no-store"}
_RECONNECT = b"retry: 1000\n\n"


class ReadToken(BaseModel):
    token: str
    expires_at: int


@router.post(
    "",
    status_code=202,
    response_model=JobInfo,
    responses=documented(409, 413, 415, 429),
    openapi_extra=takes("GenerationRequest", "EmbeddingRequest", "RerankRequest"),
)
async def submit(caller: KeyHolder, idempotency_key: Annotated[str, Header()] = "") -> Response:
    """Queue a job. The same request under the same `Idempotency-Key` gives the first job."""
    fields = await caller.body()
    if idempotency_key:
        if fields.get("idempotency_key") not in (None, idempotency_key):
            raise invalid("idempotency_key: differs from the Idempotency-Key header")
        fields["idempotency_key"] = idempotency_key
    job = await caller.submit(parse_request(fields))
    response = _shown(caller, await job.info(), 202)
    response.headers["location"] = f"{router.prefix}/{caller.tenant.outer_id(job.id)}"
    return response


@router.get("", response_model=JobPage)
async def list_jobs(caller: KeyHolder, wanted: Annotated[JobFilter, Query()]) -> Response:
    """The tenant's jobs, the latest submitted first. Those that have ended need an archiver."""
    tenant = caller.tenant.name or wanted.tenant
    page = JobPage(jobs=[], cursor=None)
    if wanted.tenant in (None, tenant):
        own = wanted.model_copy(update={"tenant": tenant})
        page = await caller.gateway.client.jobs_page(**own.model_dump())
    for job in page.jobs:
        job.job_id = caller.tenant.outer_id(job.job_id)
    return Response(page.to_json(), 200, _UNCACHED, "application/json")


@router.get("/{job_id}", response_model=Result | JobInfo)
async def read(
    caller: Reader,
    job_id: str,
    wait: Annotated[
        float, Query(ge=0, le=MAX_WAIT, description="Seconds to wait for its end.")
    ] = 0,
) -> Response:
    """The job's state and, once it has ended, its result."""
    job = await caller.job(job_id)
    if wait:
        with suppress(WaitTimeout):
            if result := await unless(hold(caller, grace=0), _result_of(caller, job, wait)):
                return _shown(caller, result)
    info = await job.info()
    return _shown(caller, await _result_of(caller, job) if info.status.ended else info)


@router.get(
    "/{job_id}/events",
    response_class=Response,
    responses={
        200: {"content": EVENT_STREAM, "description": "Each event as JSON, with its cursor as id."},
        204: {"description": "The job has ended and the reader has seen all of it."},
        **documented(410),
    },
)
async def events(
    caller: Reader,
    job_id: str,
    after: Annotated[int, Query(ge=0, description="The id of the last event seen.")] = 0,
    last_event_id: Annotated[int, Header(ge=0, description="Takes the place of `after`.")] = 0,
) -> Response:
    """The job's events, from the start or from where the reader left off."""
    job = await caller.job(job_id)
    ended = (await job.status()).ended
    return Deferred(lambda send: _forward(caller, job, last_event_id or after, ended, send))


@router.post("/{job_id}/stop", response_model=Result)
async def stop(caller: KeyHolder, job_id: str) -> Response:
    """End the job now and keep its output so far."""
    await (job := await caller.job(job_id)).stop()
    return _shown(caller, await _result_of(caller, job))


@router.post("/{job_id}/cancel", response_model=Result)
async def cancel(caller: KeyHolder, job_id: str) -> Response:
    """End the job now and discard its output."""
    await (job := await caller.job(job_id)).cancel()
    return _shown(caller, await _result_of(caller, job))


@router.delete("/{job_id}", status_code=204)
async def delete(caller: KeyHolder, job_id: str) -> None:
    """Cancel the job if it has not ended, and remove all that is stored of it."""
    await (await caller.job(job_id)).delete()


@router.post("/{job_id}/token")
async def token(
    caller: KeyHolder,
    job_id: str,
    ttl: Annotated[int, Query(ge=1, le=MAX_TOKEN_LIFETIME, description="Seconds.")] = 900,
) -> ReadToken:
    """A token with which a browser can read this job and do nothing else."""
    await (await caller.job(job_id)).status()
    token, expires_at = caller.tenant.token(job_id, ttl)
    return ReadToken(token=token, expires_at=expires_at)


async def _result_of(caller: Caller, job: AsyncJob, wait: float | None = None) -> Result:
    """However the job ended."""
    [result] = [result async for result in caller.gateway.client.results([job], wait)]
    return result


def _shown(caller: Caller, job: JobInfo, status: int = 200) -> Response:
    job.job_id = caller.tenant.outer_id(job.job_id)
    headers = {JOB_HEADER: job.job_id, **_UNCACHED}
    return Response(job.to_json(), status, headers, "application/json")


async def _forward(caller: Caller, job: AsyncJob, after: int, ended: bool, send: Send) -> None:
    client, job_id = caller.gateway.client, caller.tenant.outer_id(job.id)
    settings = client.settings.model_copy(update={"worker_patience": "forever"})
    stream = EventStream(caller, send, {JOB_HEADER: job_id})

    async def pump() -> None:
        if not ended:
            await stream.write(_RECONNECT)
        async with aclosing(client.follow(batches(job.id, after, settings))) as followed:
            async for batch in followed:
                await stream.write(b"".join([_frame(event, job_id) for event in batch]))

    try:
        await unless(stream.keep_alive(grace=0), pump())
    except TokenqError as error:
        if not stream.started:
            raise
        await stream.write(b"event: error\ndata: %b\n\n" % translate(error).to_json().encode())
    if stream.started or caller.gateway.closing_since:
        await stream.write(b"", more=False)
    else:  # the one answer after which an EventSource does not connect again
        await Response(status_code=204)(caller.http.scope, caller.http.receive, send)


def _frame(event: Event, job_id: str) -> bytes:
    event.__dict__["job_id"] = job_id
    data = event.__pydantic_serializer__.to_json(event, exclude_unset=True)
    return b"id: %d\ndata: %b\n\n" % (event.cursor, data)
