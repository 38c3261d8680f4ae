"""Every error as an HTTP status and an error object: OpenAI's, or on its routes Anthropic's."""

import logging
import math
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Match
from starlette.types import Scope

from tokenq_schemas import errors
from tokenq_schemas.anthropic import shapes as anthropic

log = logging.getLogger("uvicorn.error")

_RETRY_WHEN_FULL = 5
_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
}
_STATUSES: dict[type[Exception], tuple[int, str]] = {
    errors.InvalidRequest: (400, "invalid_request"),
    errors.UnknownModel: (404, "model_not_found"),
    errors.JobNotFound: (404, "job_not_found"),
    errors.NotStored: (404, "not_found"),
    errors.JobConflict: (409, "job_conflict"),
    errors.JobCancelled: (409, "job_cancelled"),
    errors.EventsExpired: (410, "events_expired"),
    errors.QueueFull: (429, "queue_full"),
    errors.StreamReset: (500, "stream_reset"),
    errors.NoWorker: (503, "no_worker"),
    errors.JobExpired: (504, "timeout"),
}


class Problem(BaseModel):
    message: str
    type: str
    param: str | None
    code: str


class ErrorBody(BaseModel):
    error: Problem


class ApiError(Exception):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.message, self.param = status, code, message, param
        self.headers = {"www-authenticate": "Bearer"} if status == 401 else {}

    def to_json(self) -> str:
        kind = _TYPES.get(self.status, "invalid_request_error")
        problem = Problem(
            message=self.message,
            type="server_error" if self.status >= 500 else kind,
            param=self.param,
            code=self.code,
        )
        return ErrorBody(error=problem).model_dump_json()

    def response(self, scope: Scope) -> Response:
        body: str | bytes = self.to_json()
        if speaks_anthropic(scope):
            body = to_json(
                anthropic.error(self.status, self.message, self.headers.get("request-id"))
            )
        return Response(body, self.status, self.headers, "application/json")


def speaks_anthropic(scope: Scope) -> bool:
    path: str = scope["path"]
    if path.startswith("/v1/models"):
        return "anthropic-version" in Headers(scope=scope)
    return path.startswith("/v1/messages")


def invalid(message: str) -> ApiError:
    """For a message that starts with the field's name and a colon, or has none to blame."""
    field, colon, _ = message.partition(":")
    param = field if colon and " " not in field else None
    code = "context_length_exceeded" if errors.is_context_overflow(message) else "invalid_request"
    return ApiError(400, code, message, param)


def _out_of_budget(message: str, limit: str | None = None) -> ApiError:
    problem = ApiError(429, "insufficient_quota", message, limit)  # OpenAI's word
    problem.headers["x-should-retry"] = "false"
    return problem


def translate(error: Exception) -> ApiError:
    match error:
        case ApiError():
            return error
        case ValidationError():
            return invalid(errors.describe(error))
        case RequestValidationError():
            first = error.errors()[0]
            return invalid(f"{first['loc'][-1]}: {first['msg']}")
        case HTTPException():
            return ApiError(
                error.status_code, "no_such_route", f"{error.detail}: see /openapi.json"
            )
        case ClientDisconnect():
            return ApiError(400, "disconnected", "the connection closed")
        case errors.InvalidRequest():
            return invalid(str(error))
        case errors.JobFailed(result=result) if result.error:
            if result.error.code == "invalid_request":
                return invalid(result.error.message)
            if result.error.code == "budget_spent":
                return _out_of_budget(result.error.message)
            return ApiError(500, result.error.code, result.error.message)
        case errors.NotAllowed():
            return ApiError(403, "not_allowed", str(error), error.limit)
        case errors.LimitReached():
            problem = ApiError(429, "limit_reached", str(error), error.limit)
            if isinstance(error, errors.BudgetSpent):
                problem = _out_of_budget(str(error), error.limit)
            problem.headers["retry-after"] = str(math.ceil(error.retry_after))
            return problem
        case errors.RedisFull():
            log.error("%s", error)
            problem = ApiError(503, "unavailable", "the job store is full: try again later")
            problem.headers["retry-after"] = str(_RETRY_WHEN_FULL)
            return problem
        case errors.RedisUnavailable():
            # The cause names Redis's address, so it goes to the operator and not to the caller.
            log.error("%s", error)
            return ApiError(503, "unavailable", "the job store is unavailable: try again later")
        case errors.ArchiveUnavailable():
            log.error("%s", error)  # likewise, it may name the database
            message = "this needs the archive of ended jobs, and no archiver answers"
            return ApiError(503, "archive_unavailable", message)
    problem = ApiError(*_STATUSES.get(type(error), (500, "internal_error")), str(error))
    if isinstance(error, errors.QueueFull):
        problem.headers["retry-after"] = str(math.ceil(error.retry_after))
    return problem


EXPECTED = (
    ApiError,
    errors.TokenqError,
    ValidationError,
    RequestValidationError,
    HTTPException,
    ClientDisconnect,
)


def handle_errors(app: FastAPI) -> None:
    async def answer(request: Request, error: Exception) -> Response:
        problem = translate(error)
        if problem.status == 405:  # the router names the methods of the path's first route only
            allowed = (
                m for m in ("GET", "POST", "DELETE") if _routed({**request.scope, "method": m})
            )
            problem.headers["allow"] = ", ".join(allowed)
        return problem.response(request.scope)

    async def answer_fault(request: Request, error: Exception) -> Response:
        """The server logs the error after this."""
        return ApiError(500, "internal_error", "the gateway failed: see its log").response(
            request.scope
        )

    app.add_exception_handler(Exception, answer_fault)
    for kind in EXPECTED:
        app.add_exception_handler(kind, answer)


def _routed(scope: dict[str, Any]) -> bool:
    return any(route.matches(scope)[0] is Match.FULL for route in scope["app"].routes)


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """For a route's `responses`: these, and the errors that any route can give."""
    return {status: {"model": ErrorBody} for status in (400, 401, 403, *statuses, 503)}
