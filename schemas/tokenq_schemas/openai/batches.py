"""The objects of OpenAI's Files and Batches API, with tokenq's additions."""

import time
from secrets import token_hex
from typing import Annotated, Generic, Literal, TypeVar

from pydantic import Field, field_validator

from tokenq_schemas.fields import JsonObject, Name, StrictModel, at_most_bytes
from tokenq_schemas.output import Record

T = TypeVar("T")

MOST_SECONDS = 30 * 86400
"""The longest completion window, and how long a file is kept unless it is told less."""
ANY_ROWS = "/v1/jobs"
"""The endpoint of a batch whose file is any that `tokenq batch` reads."""

Status = Literal[
    "validating", "in_progress", "finalizing", "cancelling",
    "completed", "failed", "expired", "cancelled",
]  # fmt: skip
ACTIVE: tuple[Status, ...] = ("validating", "in_progress", "finalizing", "cancelling")

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_Metadata = dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]]


def new_id(prefix: str) -> str:
    """They sort by age, so a list can go on after one that has since been deleted."""
    return f"{prefix}{time.time_ns() // 1000:014x}{token_hex(9)}"


class ExpiresAfter(StrictModel):
    anchor: Literal["created_at"] = "created_at"
    seconds: int = Field(default=MOST_SECONDS, ge=1, le=MOST_SECONDS)


class NewBatch(StrictModel):
    input_file_id: Name
    endpoint: str = Field(max_length=64)
    """The `url` of every row, or `/v1/jobs` for any file that `tokenq batch` reads."""
    completion_window: str = Field(default="24h", pattern=r"^[1-9][0-9]{0,6}[smhd]$")
    """Seconds, minutes, hours or days, up to `30d`. Rows that have not ended by then expire."""
    metadata: Annotated[_Metadata, Field(max_length=16)] | None = None
    output_expires_after: ExpiresAfter | None = None
    webhook: Name | None = None
    """The name of an endpoint, configured on the workers, to notify when the batch ends."""
    options: Annotated[JsonObject, at_most_bytes(256 * 1024)] | None = None
    """The flags of `tokenq batch`, as its Python interface takes them."""
    output_format: str = Field(default="jsonl", pattern=r"^[a-z]{1,8}(\.gz)?$")
    """With `/v1/jobs`: the extension that the output would have."""

    @field_validator("completion_window")
    @classmethod
    def _check_window(cls, window: str) -> str:
        if _seconds(window) > MOST_SECONDS:
            raise ValueError("the limit is 30d")
        return window

    @property
    def window_seconds(self) -> int:
        return _seconds(self.completion_window)

    @property
    def kept_seconds(self) -> int:
        return (self.output_expires_after or ExpiresAfter()).seconds


def _seconds(window: str) -> int:
    return int(window[:-1]) * _UNITS[window[-1]]


class FileObject(Record):
    id: str
    object: Literal["file"] = "file"
    bytes: int
    created_at: int
    expires_at: int
    filename: str
    purpose: Literal["batch", "batch_output"]
    status: Literal["processed"] = "processed"


class Deleted(Record):
    id: str
    object: Literal["file", "batch"]
    deleted: bool = True


class Listed(Record, Generic[T]):
    object: Literal["list"] = "list"
    data: list[T]
    first_id: str | None
    last_id: str | None
    has_more: bool


class BatchError(Record):
    code: str
    message: str
    line: int | None = None
    param: str | None = None


class BatchErrors(Record):
    object: Literal["list"] = "list"
    data: list[BatchError]


class RequestCounts(Record):
    total: int = 0
    completed: int = 0
    failed: int = 0


class BatchUsage(Record):
    input_tokens: int = 0
    input_tokens_details: dict[str, int] = {"cached_tokens": 0}  # noqa: RUF012
    output_tokens: int = 0
    output_tokens_details: dict[str, int] = {"reasoning_tokens": 0}  # noqa: RUF012
    total_tokens: int = 0


class Progress(Record):
    """As in a local batch's status."""

    reused: int = 0
    not_run: int = 0
    """Of the failed rows, those that were cancelled or expired with the batch."""
    tokens_per_second: float | None = None
    seconds_left: float | None = None
    note: str | None = None


class BatchObject(Record):
    id: str
    object: Literal["batch"] = "batch"
    endpoint: str
    input_file_id: str
    completion_window: str
    status: Status
    model: str | None = None
    errors: BatchErrors | None = None
    output_file_id: str | None = None
    error_file_id: str | None = None
    created_at: int
    expires_at: int
    in_progress_at: int | None = None
    finalizing_at: int | None = None
    completed_at: int | None = None
    failed_at: int | None = None
    expired_at: int | None = None
    cancelling_at: int | None = None
    cancelled_at: int | None = None
    request_counts: RequestCounts = Field(default_factory=RequestCounts)
    usage: BatchUsage = Field(default_factory=BatchUsage)
    metadata: dict[str, str] | None = None
    output_format: str = "jsonl"
    progress: Progress = Field(default_factory=Progress)

    @property
    def is_active(self) -> bool:
        return self.status in ACTIVE

    def enter(self, status: Status) -> None:
        self.status = status
        if status != "validating":
            setattr(self, f"{status}_at", int(time.time()))
