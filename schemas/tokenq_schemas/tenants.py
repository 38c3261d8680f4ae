"""Tenants: their settings and keys, and how a request becomes a tenant's own."""

from typing import Annotated, TypedDict, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from tokenq_schemas.errors import InvalidRequest, NotAllowed
from tokenq_schemas.fields import FilledItems, Label, Name
from tokenq_schemas.ids import namespace_of, new_job_id
from tokenq_schemas.output import Record
from tokenq_schemas.requests import JobFields, Priority

R = TypeVar("R", bound=JobFields)

MAX_JOB_ID = 180
"""Characters: what a namespace leaves of a job id."""

_Amount = Annotated[int, Field(ge=1, le=10**13)]


class TenantOptions(TypedDict, total=False):
    """Those of `TenantSettings`, as the clients take them. None lifts a limit."""

    weight: float
    max_queued: int | None
    tokens_per_minute: int | None
    tokens_per_day: int | None
    tokens_per_month: int | None
    models: list[str] | None
    max_priority: Priority | None


class TenantSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, defer_build=True)

    name: Name
    weight: float = Field(default=1, ge=0.001, le=1000)
    """Its share of a busy fleet's tokens, relative to other tenants' weights."""
    max_queued: _Amount | None = None
    """Most jobs that may wait, over all models and priorities."""
    tokens_per_minute: _Amount | None = None
    """Prompt and output tokens that it may submit in a minute."""
    tokens_per_day: _Amount | None = None
    """Its budget of prompt and output tokens for a day in UTC."""
    tokens_per_month: _Amount | None = None
    """The same for a calendar month."""
    models: Annotated[FilledItems[Label], Field(max_length=1000)] | None = None
    """The only models, aliases and adapters that its jobs may name."""
    max_priority: Priority | None = None
    """The highest priority that its jobs may have."""


class KeyInfo(Record):
    id: str
    """What follows `tq-` in the key, or `configured` for one in TOKENQ_API_KEYS."""
    created_at: float
    """Unix time."""
    expires_at: float | None = None
    """When the overlap of a rotation ends."""


class TenantInfo(TenantSettings):
    model_config = ConfigDict(extra="ignore")

    keys: list[KeyInfo]
    """Those that work."""


def own(request: R, tenant: str | None) -> R:
    """The request as the job of a caller who has only this tenant's rights, or no tenant."""
    if request.tenant not in (None, tenant):
        raise NotAllowed("tenant: over HTTP the key decides it, so leave it out", "tenant")
    if tenant is None:
        return request
    namespace = namespace_of(tenant)
    job_id = (request.job_id or "").removeprefix(namespace)
    if len(job_id) > MAX_JOB_ID:
        raise InvalidRequest(f"job_id: the limit is {MAX_JOB_ID} characters")
    inner_id = namespace + job_id if job_id else new_job_id(namespace)
    return request.model_copy(update={"tenant": tenant, "job_id": inner_id})
