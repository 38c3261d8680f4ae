"""The names that `tokenq` exports."""

from tokenq.async_client import AsyncClient, AsyncJob
from tokenq.client import Client, Job
from tokenq.streamers import Streamer, StreamingStatus, TextStreamer, Token
from tokenq_schemas.archive import ArchiveStatus, JobPage
from tokenq_schemas.errors import (
    ArchiveUnavailable,
    BudgetSpent,
    EventsExpired,
    InvalidRequest,
    JobCancelled,
    JobConflict,
    JobError,
    JobExpired,
    JobFailed,
    JobNotFound,
    LimitReached,
    NotAllowed,
    NoWorker,
    QueueFull,
    RedisFull,
    RedisUnavailable,
    StreamReset,
    TokenqError,
    UnknownModel,
    UnknownTenant,
    WaitTimeout,
)
from tokenq_schemas.events import Delta, Done, Event, Reset, Started, State
from tokenq_schemas.fleet import ModelStatus
from tokenq_schemas.images import image_part
from tokenq_schemas.requests import EmbeddingRequest, GenerationRequest, RerankRequest
from tokenq_schemas.results import Choice, JobInfo, Result, Usage
from tokenq_schemas.settings import Settings
from tokenq_schemas.tenants import TenantInfo
from tokenq_schemas.usage import UsageRow

__all__ = [
    "ArchiveStatus",
    "ArchiveUnavailable",
    "AsyncClient",
    "AsyncJob",
    "BudgetSpent",
    "Choice",
    "Client",
    "Delta",
    "Done",
    "EmbeddingRequest",
    "Event",
    "EventsExpired",
    "GenerationRequest",
    "InvalidRequest",
    "Job",
    "JobCancelled",
    "JobConflict",
    "JobError",
    "JobExpired",
    "JobFailed",
    "JobInfo",
    "JobNotFound",
    "JobPage",
    "LimitReached",
    "ModelStatus",
    "NoWorker",
    "NotAllowed",
    "QueueFull",
    "RedisFull",
    "RedisUnavailable",
    "RerankRequest",
    "Reset",
    "Result",
    "Settings",
    "Started",
    "State",
    "StreamReset",
    "Streamer",
    "StreamingStatus",
    "TenantInfo",
    "TextStreamer",
    "Token",
    "TokenqError",
    "UnknownModel",
    "UnknownTenant",
    "Usage",
    "UsageRow",
    "WaitTimeout",
    "image_part",
]
