"""Makes an ordinary job of each message that a Celery producer sent to this model's queue."""

import asyncio
from collections.abc import Callable

from pydantic_core import to_json

from tokenq_schemas import tracing
from tokenq_schemas.errors import (
    ArchiveUnavailable,
    BudgetSpent,
    InvalidRequest,
    JobConflict,
    LimitReached,
    NotAllowed,
    QueueFull,
    RedisFull,
    TokenqError,
    UnknownModel,
)
from tokenq_store.redis import tasks
from tokenq_store.redis.keys import TASK_NAME
from tokenq_store.redis.submission import Row, RowMaker, submit
from tokenq_store.redis.tasks import Verdict
from tokenq_store.redis.waiting import Waiter
from tokenq_worker.celery.plain.messages import Message, unix_time
from tokenq_worker.logs import log, without_text
from tokenq_worker.service import Service


class Adopter:
    def __init__(self, service: Service, on_tasks: Callable[[], None]) -> None:
        self._service = service
        self._on_tasks = on_tasks
        self._make_row = RowMaker(service.settings)

    async def run(self) -> None:
        tick = self._service.settings.tick
        async with Waiter(self._service.store, tick) as waiter:
            while True:
                try:
                    if not await self._adopt_some():
                        await waiter.for_tasks(self._service.model)  # less urgent ones wait a tick
                except TokenqError:
                    await asyncio.sleep(tick)  # leases bring back what was taken

    async def _adopt_some(self) -> bool:
        """Returns whether there may be more."""
        store, model = self._service.store, self._service.model
        taken = await store.run(tasks.take(store.keys, model), 0)
        for task_id in taken.duplicates:
            log.warning("dropped a Celery task whose id is in use", job_id=task_id[:200])
        if count := taken.nameless:
            log.error("dropped messages that are no Celery tasks of protocol 2", count=count)
        verdicts: dict[str, Verdict] = {}
        try:
            for task in taken.tasks:
                verdict = _refusal("revoked", "revoked") if task.revoked else None
                verdicts[task.id] = verdict or await self._adopt(task.id, task.message, taken.now)
        finally:
            if verdicts:
                await store.run(tasks.settle(model, verdicts), 0)
                self._on_tasks()
        return bool(taken.tasks or taken.duplicates or taken.nameless)

    async def _adopt(self, task_id: str, raw: str, now: float) -> Verdict:
        try:
            message = Message.read(raw)
            if message.headers.task != TASK_NAME:
                log.warning("refused a Celery task of another name", job_id=task_id[:200])
                return _refusal("not_registered", message.headers.task[:200])
            request = message.request()
            eta, expires = unix_time(message.headers.eta), unix_time(message.headers.expires)
            stored = {"celery": "1"}
            stored |= tracing.fields_of(message.headers.traceparent, message.headers.tracestate)
            if expires is not None:
                if expires <= now:
                    return _refusal("revoked", "expired")
                wait = min(expires - now, request.queue_timeout or float("inf"), 365 * 86400)
                stored["queue_timeout"] = str(wait)
            row, remainder = self._make_row(request, **stored), message.without_request()
        except InvalidRequest as error:
            return _invalid(task_id, error)
        except Exception as error:  # one message must not end the worker, and then the next
            log.error("cannot read a Celery task", job_id=task_id[:200], **without_text(error))
            return _refusal("invalid_request", f"cannot read the message: {type(error).__name__}")
        if eta is not None and eta > now:
            return Verdict("later", min(eta, expires or eta), row.tenant)
        verdict = await self._submit(row, now) or Verdict("adopted", remainder)
        return verdict._replace(tenant=row.tenant)

    async def _submit(self, row: Row, now: float) -> Verdict | None:
        """Returns why there is no job, if there is none."""
        service = self._service
        later = Verdict("later", now + service.settings.lease)
        try:
            await service.store.run(submit(row), 0)
        except QueueFull as full:
            is_ours = full.model == service.model and not row.tenant  # whose room is watched
            return Verdict("overflow", full.priority) if is_ours else later
        except BudgetSpent as error:
            return _refusal("budget_spent", str(error))
        except LimitReached as error:
            return Verdict("later", now + error.retry_after)
        except (RedisFull, ArchiveUnavailable):
            return later
        except UnknownModel as error:  # while the engine loads, it may be one of our adapters
            return later if service.phase == "loading" else _invalid(row.job_id, error)
        except (InvalidRequest, JobConflict, NotAllowed) as error:
            return _invalid(row.job_id, error)
        return None


def _invalid(task_id: str, error: TokenqError) -> Verdict:
    log.warning("job failed", job_id=task_id[:200], code="invalid_request")
    return _refusal("invalid_request", str(error))


def _refusal(code: str, message: str) -> Verdict:
    printable = message.encode(errors="replace").decode()
    return Verdict("refused", to_json({"code": code, "message": printable}))
