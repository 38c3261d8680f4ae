"""Reads Celery's task messages (protocol 2, as kombu stores them in Redis). JSON only."""

import base64
import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

from kombu.utils import json as kombu_json
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from tokenq_schemas.errors import InvalidRequest, describe
from tokenq_schemas.fields import NAME_PATTERN
from tokenq_schemas.requests import Request, parse_request

_FIRST_BATCH_PRIORITY = 3
"""On Redis, 0 is both the most urgent and the default, and shares its list with 1 and 2."""
_Signature = dict[str, Any]


class Headers(BaseModel):
    id: str
    task: str = ""
    eta: datetime | None = None
    expires: datetime | None = None
    root_id: str | None = None
    parent_id: str | None = None
    group: str | None = None
    group_index: int | None = None
    ignore_result: bool | None = None
    compression: str | None = None
    traceparent: object = None
    """From OpenTelemetry's instrumentation of Celery. A bad one is ignored."""
    tracestate: object = None


class Canvas(BaseModel):
    """What is to follow the task."""

    callbacks: list[_Signature] | None = None
    errbacks: list[_Signature] | None = None
    chain: list[_Signature] | None = None
    chord: _Signature | None = None


class _Properties(BaseModel):
    priority: int | None = None
    body_encoding: str | None = None


class _Frame(BaseModel):
    body: str
    content_type: str = Field(alias="content-type")
    headers: dict[str, Any] = {}
    properties: _Properties = _Properties()

    def payload(self) -> Any:
        if self.content_type != "application/json" or self.headers.get("compression"):
            raise InvalidRequest('send the task with serializer="json" and no compression')
        encoded = self.properties.body_encoding == "base64"
        text = base64.b64decode(self.body) if encoded else self.body
        return json.loads(text, object_hook=_revive)


def _revive(value: dict[str, Any]) -> Any:
    """Dates and the like, as kombu wraps them. Types that only the app knows stay wrapped."""
    try:
        return kombu_json.object_hook(value)
    except (ValueError, TypeError, ArithmeticError, AttributeError):
        return value


_BODY = TypeAdapter(tuple[list[Any], dict[Any, Any], Canvas | None])


@dataclass(frozen=True, slots=True)
class Message:
    headers: Headers
    priority: int
    args: list[Any]
    kwargs: dict[Any, Any]
    canvas: Canvas

    @classmethod
    def read(cls, raw: str) -> Self:
        """Raises InvalidRequest."""
        try:
            frame = _Frame.model_validate(json.loads(raw))
            headers = Headers.model_validate(frame.headers)
            args, kwargs, canvas = _BODY.validate_python(frame.payload())
        except (ValueError, RecursionError):
            raise InvalidRequest("the message is not a Celery task in protocol 2") from None
        return cls(headers, frame.properties.priority or 0, args, kwargs, canvas or Canvas())

    def without_request(self) -> str:
        """As much of the message as reporting its outcome needs."""
        body = kombu_json.dumps([[], {}, dict(self.canvas)])
        headers = self.headers.model_dump(mode="json", exclude_none=True)
        return json.dumps({"body": body, "content-type": "application/json", "headers": headers})

    def request(self) -> Request:
        """The job, under the task's id. Raises InvalidRequest."""
        if not re.fullmatch(NAME_PATTERN, self.headers.id):
            raise InvalidRequest("task_id: use up to 200 letters, digits and the signs _ . : -")
        fields = self._fields()
        for name in ("job_id", "idempotency_key"):
            if fields.get(name) is not None:
                raise InvalidRequest(f"{name}: give the task a task_id instead")
        if self.priority >= _FIRST_BATCH_PRIORITY:
            fields.setdefault("priority", "batch")
        try:
            return parse_request(fields | {"job_id": self.headers.id})
        except ValidationError as error:
            raise InvalidRequest(describe(error)) from None

    def _fields(self) -> dict[str, Any]:
        """Joins `request` and positional arguments, such as the result of a chain's last step."""
        if self.kwargs.keys() - {"request"}:
            raise InvalidRequest('put the fields of the job inside kwargs={"request": {...}}')
        fields: dict[str, Any] = {}
        for part in (*self.args, self.kwargs.get("request")):
            if isinstance(part, str):
                part = {"prompt": part}
            if not isinstance(part, dict | None):
                raise InvalidRequest(
                    f"an argument is a {type(part).__name__}, not a prompt or a dict of fields:"
                    " to ignore the result of a chain's previous step, pass immutable=True"
                )
            if twice := sorted(fields.keys() & (part or {})):
                raise InvalidRequest(
                    f"{twice[0]:.100}: two arguments give it; to ignore the result of a chain's"
                    " previous step, pass immutable=True"
                )
            fields |= part or {}
        return fields


def unix_time(moment: datetime | None) -> float | None:
    """As in Celery, a time without a zone is in UTC."""
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else None
