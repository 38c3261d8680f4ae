"""Every error that tokenq raises, but for pydantic's ValidationError on a malformed request."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import ValidationError
    from pydantic_core import ErrorDetails

    from tokenq_schemas.results import Result


class TokenqError(Exception):
    """The message is one line that says what to do."""

    accepted: Sequence[Any] = ()
    """From `submit_many`: the jobs, in order, that were queued before this error."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses take other arguments than the message, which the default would pass.
        return type(self).__new__, (type(self), *self.args), self.__dict__


class InvalidRequest(TokenqError):
    """The request is well formed, but too large or not one that its model can run."""


class UnknownModel(TokenqError):
    """No such model is registered, or none was named and there are several."""


class JobConflict(TokenqError):
    """The idempotency key or job id already belongs to a different request."""


class QueueFull(TokenqError):
    """Too many jobs of this model and priority are waiting."""

    def __init__(
        self, message: str, retry_after: float, model: str = "", priority: str = ""
    ) -> None:
        super().__init__(message)
        self.retry_after, self.model, self.priority = retry_after, model, priority


class LimitReached(TokenqError):
    """The job's tenant is at one of its limits, for about `retry_after` seconds."""

    def __init__(self, message: str, limit: str, retry_after: float) -> None:
        super().__init__(message)
        self.limit, self.retry_after = limit, retry_after


class BudgetSpent(LimitReached):
    """The tenant has used its tokens for the day or the month."""


class NotAllowed(TokenqError):
    """The job's tenant may not use this model or priority, or was removed. Waiting is no use."""

    def __init__(self, message: str, limit: str) -> None:
        super().__init__(message)
        self.limit = limit


class UnknownTenant(TokenqError):
    """No tenant of this name is registered, or it has no such key."""


class RedisUnavailable(TokenqError):
    """Redis does not answer, or refuses this client."""


class RedisFull(TokenqError):
    """Redis's `maxmemory` leaves no room for the job beside those that it has accepted."""

    never_fits = False
    """Not even an empty Redis of this size has room for it."""


class JobNotFound(TokenqError):
    """No job has this id: it never existed, or its result expired or was deleted."""


class NotStored(TokenqError):
    """The server has no file or batch with this id for this tenant."""


class ArchiveUnavailable(TokenqError):
    """The answer is in the archive, if anywhere, and no archiver gave it."""


class WrongDatabase(TokenqError):
    """The database is not the one that holds this fleet's archive."""


class WaitTimeout(TokenqError, TimeoutError):
    """The wait ran out. The job goes on."""


class NoWorker(TokenqError):
    """No worker has been up for the job's model for a while. The job stays queued."""


class EventsExpired(TokenqError):
    """The stream cannot go on from this `seq`. The result still holds the output."""


class StreamReset(TokenqError):
    """Text that was already yielded has been discarded, and plain text cannot express that."""


class JobError(TokenqError):
    """The job ended without a usable result. `result` holds what is known."""

    def __init__(self, message: str, result: "Result") -> None:
        super().__init__(message)
        self.result = result


class JobFailed(JobError):
    """`result.error` says why."""


class JobCancelled(JobError):
    """Someone cancelled the job."""


class JobExpired(JobError):
    """The job's `timeout` or `queue_timeout` ran out."""


def wrong_kind(model: str, its_kind: str, asked: str) -> InvalidRequest:
    work = {"generate": "generate text", "embed": "make embeddings", "rerank": "rerank documents"}
    return InvalidRequest(f"model: {model} can only {work[its_kind]}, and cannot {work[asked]}")


_OVERFLOW = " exceeds the context window. This model's maximum context length is "


def context_overflow(field: str, context: int, size: str) -> InvalidRequest:
    """LiteLLM, LangChain and Claude Code each know this error by a phrase of its message."""
    return InvalidRequest(
        f"{field}: {size}{_OVERFLOW}{context} tokens, so the prompt is too long: ask for less, or"
        " set truncate_prompt_tokens"
    )


def is_context_overflow(message: str) -> bool:
    return _OVERFLOW in message


def describe(error: "ValidationError") -> str:
    """One line that names each bad field, and never quotes its value."""
    problems: dict[str, str] = {}
    for item in sorted(error.errors(), key=_vagueness):
        field = str(item["loc"][0]) if item["loc"] else ""
        path = [str(part) for part in item["loc"][1:] if _is_field(part)]
        message = item["msg"].removeprefix("Value error, ")
        if item["type"] == "extra_forbidden":
            message = "unknown field"
        problems.setdefault(field, f"{'.'.join([field, *path])}: {message}" if field else message)
    return " ".join("; ".join(list(problems.values())[:5]).split())[:1000]


def _vagueness(item: "ErrorDetails") -> float:
    """Each branch of a union reports its own mismatch. A wrong type near the top says the least."""
    return 1 / (1 + len(item["loc"])) if item["type"].endswith("_type") else 0


def _is_field(part: str | int) -> bool:
    """Tell keys and indexes from the names that pydantic gives to the branches of a union."""
    return isinstance(part, int) or (part.isidentifier() and part not in ("bool", "int", "str"))
