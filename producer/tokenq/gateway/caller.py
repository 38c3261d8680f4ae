"""What a route knows of its caller: whose jobs it may touch, and what it sent."""

import asyncio
from codecs import BOM_UTF8
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from io import BytesIO
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Query, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from tokenq.async_client import AsyncClient, AsyncJob
from tokenq.gateway.errors import ApiError, invalid
from tokenq.gateway.keyring import Keyring
from tokenq.gateway.settings import GatewaySettings
from tokenq.gateway.tenants import Tenant
from tokenq.tracing import submitting
from tokenq_schemas.parsing import parse_json
from tokenq_schemas.requests import Request as JobRequest
from tokenq_schemas.requests import has_images
from tokenq_store.redis import jobs, submission

T = TypeVar("T")

JOB_HEADER = "x-job-id"
_LARGE_BODY = 1024 * 1024


async def aside(is_large: bool, work: Callable[[], T]) -> T:
    """Does work on megabytes in a thread, so that others' streams go on between its steps."""
    return await asyncio.to_thread(work) if is_large else work()


@dataclass
class Gateway:
    """What all requests share."""

    settings: GatewaySettings
    client: AsyncClient
    keyring: Keyring
    closing_since: float | None = None
    """On the monotonic clock, once it has been told to shut down."""

    @cached_property
    def make_row(self) -> submission.RowMaker:
        return submission.RowMaker(self.client.settings)


@dataclass
class Caller:
    gateway: Gateway
    tenant: Tenant
    http: Request

    async def job(self, job_id: str) -> AsyncJob:
        """One that it submitted, or else one that a native client submitted for its tenant."""
        client, tenant = self.gateway.client, self.tenant
        job = client.job(tenant.inner_id(job_id))
        if tenant.name and job.id != job_id:
            return client.job(await client.run(jobs.choose(job.id, job_id, tenant.name)))
        return job

    async def submit(self, request: JobRequest, **stored: str | bytes) -> AsyncJob:
        """`stored` are further fields for the job's record."""
        client = self.gateway.client
        with submitting(self.gateway.make_row) as make_row:
            making = partial(make_row, self.tenant.own(request), **stored)
            row = await aside(has_images(request), making)
            return AsyncJob(client, await client.run(submission.submit(row)))

    async def body(self) -> dict[str, Any]:
        kind = self.http.headers.get("content-type", "").partition(";")[0]
        if kind.strip().lower() != "application/json":
            raise ApiError(415, "not_json", "send the header `Content-Type: application/json`")
        raw = (await self._read()).removeprefix(BOM_UTF8)
        try:
            fields = await aside(len(raw) > _LARGE_BODY, partial(parse_json, raw))
        except ValueError as error:
            raise invalid(f"the body is not JSON in UTF-8: {error}") from None
        if not isinstance(fields, dict):
            raise invalid("the body must be a JSON object")
        return fields

    async def _read(self) -> bytes:
        limit, body = self.gateway.settings.max_body_bytes, BytesIO()
        if int(self.http.headers.get("content-length", 0)) <= limit:
            async for piece in self.http.stream():
                body.write(piece)
                if body.tell() > limit:
                    break
            else:
                return body.getvalue()
        raise ApiError(413, "body_too_large", f"the body is over the limit of {limit} bytes")


_Bearer = Annotated[
    HTTPAuthorizationCredentials | None,
    Depends(HTTPBearer(scheme_name="key", description="A tenant's key.", auto_error=False)),
]


async def _key_holder(http: Request, bearer: _Bearer) -> Caller:
    gateway: Gateway = http.app.state.gateway
    key = bearer.credentials if bearer else http.headers.get("x-api-key")
    return Caller(gateway, await gateway.keyring.holder(key), http)


async def _reader(
    http: Request,
    bearer: _Bearer,
    token: Annotated[str, Query(description="A token for this job, in place of a key.")] = "",
) -> Caller:
    if not token:
        return await _key_holder(http, bearer)
    gateway: Gateway = http.app.state.gateway
    return Caller(gateway, await gateway.keyring.issuer(token, http.path_params["job_id"]), http)


KeyHolder = Annotated[Caller, Depends(_key_holder)]
Reader = Annotated[Caller, Depends(_reader)]
