"""What tenants have used."""

from datetime import UTC, date, datetime, timedelta
from typing import Annotated, TypedDict

from pydantic import BaseModel, BeforeValidator, ConfigDict

from tokenq_schemas.fields import Label, Name
from tokenq_schemas.output import Record

COUNTED = "jobs", "prompt_tokens", "cached_tokens", "completion_tokens"
_FIRST_DAY = date(1970, 1, 1)


def _in_utc(value: object) -> object:
    return value.astimezone(UTC).date() if isinstance(value, datetime) else value


_Day = Annotated[date, BeforeValidator(_in_utc)]


def day_at(number: int) -> date:
    return _FIRST_DAY + timedelta(number)


class UsageFilters(TypedDict, total=False):
    """Those of `UsageFilter`, as the clients take them."""

    tenant: str | None
    model: str | None
    since: date | str | None
    until: date | str | None


class UsageFilter(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True
    )

    tenant: Name | None = None
    model: Label | None = None
    since: _Day | None = None
    """The first day."""
    until: _Day | None = None
    """The day after the last."""

    @property
    def days(self) -> tuple[int, int]:
        """The first and the last, counted from 1970."""
        since, until = self.since or _FIRST_DAY, self.until or date.max
        return (since - _FIRST_DAY).days, (until - _FIRST_DAY).days - 1


class UsageRow(Record):
    """The sum of `usage` over the jobs of one tenant and model that ended on one day."""

    day: date
    """In UTC."""
    tenant: str | None
    model: str
    """As the jobs named it."""
    jobs: int
    prompt_tokens: int
    cached_tokens: int
    """Those of the prompt tokens that the engine found in its prefix cache."""
    completion_tokens: int
