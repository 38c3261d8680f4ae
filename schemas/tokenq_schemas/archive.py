"""Lists of jobs, and how the archive is doing."""

from datetime import datetime
from typing import Annotated, TypedDict

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from tokenq_schemas.events import State
from tokenq_schemas.fields import NAME_PATTERN, Label, Name
from tokenq_schemas.output import Record
from tokenq_schemas.results import JobInfo

Place = tuple[int, str]
"""A job's place in a list: the microsecond of its submit, and its id. The greatest comes first."""

_END_OF_TIME = 9e9  # in microseconds, Lua still counts it exactly


def _unix_time(value: object) -> object:
    return value.timestamp() if isinstance(value, datetime) else value


_Time = Annotated[float, BeforeValidator(_unix_time), Field(allow_inf_nan=False)]


class Filters(TypedDict, total=False):
    """Those of `JobFilter`, as the clients take them."""

    status: State | str | None
    model: str | None
    tenant: str | None
    since: datetime | float | None
    until: datetime | float | None


class JobFilter(BaseModel):
    """Which jobs to list."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True
    )

    status: State | None = None
    model: Label | None = None
    """The model or adapter, by the name that the job gave."""
    tenant: Name | None = None
    since: _Time | None = None
    """Submitted at or after this Unix time."""
    until: _Time | None = None
    """Submitted before this Unix time."""
    limit: int = Field(default=100, ge=1, le=1000)
    """Most jobs on the page."""
    cursor: Annotated[str, Field(pattern=rf"^[0-9]{{1,16}}-{NAME_PATTERN[1:]}")] | None = None
    """From the page before."""

    @property
    def earliest(self) -> int:
        return _microseconds(self.since or 0)

    @property
    def before(self) -> Place:
        """All listed jobs have a lesser place."""
        until = _microseconds(_END_OF_TIME if self.until is None else self.until), ""
        return min(until, place_at(self.cursor)) if self.cursor else until


def cursor_at(place: Place) -> str:
    return f"{place[0]}-{place[1]}"


def place_at(cursor: str) -> Place:
    microsecond, _, job_id = cursor.partition("-")
    return int(microsecond), job_id


def _microseconds(seconds: float) -> int:
    return round(min(max(seconds, 0), _END_OF_TIME) * 1e6)


class JobPage(Record):
    jobs: list[JobInfo]
    """The newest first."""
    cursor: str | None
    """Gives the next page. Null on the last one."""


class ArchiverReport(Record):
    name: str
    problem: str | None
    """Why it cannot use its database just now."""


class ArchiveStatus(Record):
    archivers: list[ArchiverReport]
    """Those that are up."""
    waiting: int
    """Ended jobs that are not in the database yet."""
    deletes: int
    """Deleted jobs and erased tenants that may still be in it."""
    lag: float
    """Seconds that the oldest of either has waited."""
    stored: int
    """Jobs copied since the archive was first used with this Redis."""
