"""Tells Celery how a task's job ended."""

import asyncio
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

from celery.exceptions import NotRegistered, TaskRevokedError

from tokenq_schemas.errors import InvalidRequest, TokenqError
from tokenq_schemas.events import Failure, State
from tokenq_store.redis import tasks
from tokenq_store.redis.address import Address
from tokenq_store.redis.deliveries import Verdict, fetch_record
from tokenq_store.redis.records import RESULT_FIELDS, JobRecord
from tokenq_worker.celery.plain.messages import Canvas, Headers, Message
from tokenq_worker.celery.plain.sender import OUTAGES, Sender
from tokenq_worker.logs import log, without_text
from tokenq_worker.service import Service

_THREAD = "celery-reports"
# An app that has only Celery can rebuild these, and catch them by name.
_EXCEPTIONS: dict[str, type[Exception]] = {
    "invalid_request": ValueError,
    "timeout": TimeoutError,
    "not_registered": NotRegistered,
    "revoked": TaskRevokedError,
}


class Reporter:
    def __init__(self, service: Service) -> None:
        self._service = service
        try:
            url = service.settings.celery_backend_url or service.settings.redis_url
            self._backend = Address.parse(url)
        except TokenqError as error:
            raise TokenqError(f"celery_backend_url: {error}") from None
        self._thread = ThreadPoolExecutor(1, _THREAD)
        for name in ("celery.app.trace", "celery.backends.base", "celery.backends.redis"):
            logging.getLogger(name).addFilter(_outside_reports)

    async def report(self, task_id: str) -> Verdict:
        store = self._service.store
        task = await store.run(tasks.read(task_id), 0)
        if task is None:
            return "done"
        record = None
        if not task.refusal:
            record = await store.run(fetch_record(task_id, task_id, RESULT_FIELDS), 0)
        return await asyncio.wrap_future(self._thread.submit(self._tell, task_id, task, record))

    @cached_property
    def _sender(self) -> Sender:
        return Sender(self._service.settings, self._service.store.address, self._backend)

    def _tell(self, task_id: str, task: tasks.Unreported, record: JobRecord | None) -> Verdict:
        try:
            message = Message.read(task.message)
            headers, canvas = message.headers, message.canvas
        except InvalidRequest:
            headers, canvas = Headers(id=task_id), Canvas()
        outcome = _exception(task.refusal) if task.refusal else None
        try:
            self._send(headers, canvas, outcome or _outcome_of(record, headers))
        except OUTAGES as error:
            log.warning("cannot report a Celery task yet", job_id=task_id, **without_text(error))
            return self._service.settings.lease
        return "done"

    def _send(self, headers: Headers, canvas: Canvas, outcome: Any) -> None:
        try:
            self._sender.conclude(headers, canvas, outcome)
        except OUTAGES:
            raise
        except Exception as error:
            log.error("cannot send a task's callbacks", job_id=headers.id, **without_text(error))
            problem = ValueError(f"cannot send its callbacks: {type(error).__name__}")
            self._sender.conclude(headers, Canvas(), problem)


def _outcome_of(record: JobRecord | None, headers: Headers) -> dict[str, Any] | Exception:
    if record is None:
        return _exception(Failure(code="revoked", message="its job was deleted"))
    info = record.info()
    if info.status is State.CANCELLED:
        return _exception(Failure(code="revoked", message="cancelled"))
    if info.status is State.EXPIRED and headers.expires and not info.attempts:
        return _exception(Failure(code="revoked", message="expired"))
    return _exception(info.error) if info.error else record.result().model_dump(mode="json")


def _exception(failure: Failure) -> Exception:
    if kind := _EXCEPTIONS.get(failure.code):
        return kind(failure.message)
    return RuntimeError(f"{failure.code}: {failure.message}")


def _outside_reports(record: logging.LogRecord) -> bool:
    """Celery logs results and the text of exceptions, which may quote a job."""
    return not threading.current_thread().name.startswith(_THREAD)
