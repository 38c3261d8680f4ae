"""What a route knows of its caller: whose jobs it may touch, and what it sent."""

from codecs import BOM_UTF8
from dataclasses import dataclass
from io import BytesIO
from typing import Annotated, Any

from fastapi import Depends, Query, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from tokenq.async_client import AsyncClient, AsyncJob
from tokenq.gateway.errors import ApiError, invalid
from tokenq.gateway.settings import GatewaySettings
from tokenq.gateway.tenants import Keyring, Tenant
from tokenq_schemas.parsing import parse_json
from tokenq_schemas.requests import Request as JobRequest

JOB_HEADER = "x-job-id"


@dataclass
class Gateway:
    """What all requests share."""

    settings: GatewaySettings
    client: AsyncClient
    keyring: Keyring
    closing_since: float | None = None
    """On the monotonic clock, once it has been told to shut down."""


@dataclass
class Caller:
    gateway: Gateway
    tenant: Tenant
    http: Request

    def job(self, job_id: str) -> AsyncJob:
        return self.gateway.client.job(self.tenant.inner_id(job_id))

    async def submit(self, request: JobRequest) -> AsyncJob:
        return await self.gateway.client.submit(self.tenant.own(request))

    async def body(self) -> dict[str, Any]:
        kind = self.http.headers.get("content-type", "").partition(";")[0]
        if kind.strip().lower() != "application/json":
            raise ApiError(415, "not_json", "send the header `Content-Type: application/json`")
        try:
            fields = parse_json((await self._read()).removeprefix(BOM_UTF8))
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
    Depends(HTTPBearer(scheme_name="key", description="From TOKENQ_API_KEYS.", auto_error=False)),
]


async def _key_holder(http: Request, bearer: _Bearer) -> Caller:
    gateway: Gateway = http.app.state.gateway
    return Caller(gateway, gateway.keyring.holder(bearer.credentials if bearer else None), http)


async def _reader(
    http: Request,
    bearer: _Bearer,
    token: Annotated[str, Query(description="A token for this job, in place of a key.")] = "",
) -> Caller:
    if not token:
        return await _key_holder(http, bearer)
    gateway: Gateway = http.app.state.gateway
    return Caller(gateway, gateway.keyring.issuer(token, http.path_params["job_id"]), http)


KeyHolder = Annotated[Caller, Depends(_key_holder)]
Reader = Annotated[Caller, Depends(_reader)]
