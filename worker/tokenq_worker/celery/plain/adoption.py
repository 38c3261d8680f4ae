"""Makes an ordinary job of each message that a Celery producer sent to this model's queue."""

import asyncio
from collections.abc import Callable

import redis.asyncio
from pydantic_core import to_json

from tokenq_schemas.errors import InvalidRequest, TokenqError
from tokenq_store.redis.keys import PRIORITY_STEPS, TASK_NAME, list_suffix
from tokenq_store.redis.scripts import Call
from tokenq_store.redis.submission import Row, RowMaker, refusal_error
from tokenq_worker.celery.plain.messages import Message, unix_time
from tokenq_worker.celery.plain.waiting import still_wanted
from tokenq_worker.logs import log, without_text
from tokenq_worker.service import Service

_Verdict = tuple[str, str | bytes | float]
"""As settle_tasks.lua takes it."""


class Adopter:
    def __init__(self, service: Service, on_tasks: Callable[[], None]) -> None:
        self._service = service
        self._on_tasks = on_tasks
        self._make_row = RowMaker(service.settings)
        queue = service.store.keys.queue(service.model)
        self._lists = [queue + list_suffix(step) for step in range(min(PRIORITY_STEPS.values()))]

    async def run(self) -> None:
        tick, first = self._service.settings.tick, self._lists[0]
        async with redis.asyncio.Redis.from_pool(self._service.store.address.async_pool()) as own:
            while still_wanted():
                try:
                    if not await self._adopt_some():
                        # Waits without taking. The other lists, being less urgent, wait a tick.
                        await own.blmove(first, first, tick, "RIGHT", "RIGHT")  # type: ignore[arg-type]
                except (TokenqError, redis.RedisError):
                    await asyncio.sleep(tick)  # leases bring back what was taken

    async def _adopt_some(self) -> bool:
        """Returns whether there may be more."""
        store, model = self._service.store, self._service.model
        take = Call("take_tasks", model, *self._lists)
        tasks, duplicates, nameless, now = await store.run(take, 0)
        for task_id in duplicates:
            log.warning("dropped a Celery task whose id is in use", job_id=task_id[:200])
        if nameless:
            log.error("dropped messages that are no Celery tasks of protocol 2", count=nameless)
        verdicts: list[str | bytes | float] = []
        try:
            for task_id, raw, revoked in tasks:
                verdict = _refusal("revoked", "revoked") if revoked else None
                verdicts += task_id, *(verdict or await self._adopt(task_id, raw, now / 1e6))
        finally:
            if verdicts:
                await store.run(Call("settle_tasks", model, *verdicts), 0)
                self._on_tasks()
        return bool(tasks or duplicates or nameless)

    async def _adopt(self, task_id: str, raw: str, now: float) -> _Verdict:
        try:
            message = Message.read(raw)
            if message.headers.task != TASK_NAME:
                log.warning("refused a Celery task of another name", job_id=task_id[:200])
                return _refusal("not_registered", message.headers.task[:200])
            request = message.request()
            eta, expires = unix_time(message.headers.eta), unix_time(message.headers.expires)
            stored = {"celery": "1"}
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
            return "later", min(eta, expires or eta)
        return await self._submit(row, now) or ("adopted", remainder)

    async def _submit(self, row: Row, now: float) -> _Verdict | None:
        """Returns why there is no job, if there is none."""
        service = self._service
        _, refusal = await service.store.run(Call("submit", *row), 0)
        match refusal:
            case []:
                return None
            case ["queue_full", service.model, priority, *_]:
                return "overflow", priority
            case ["queue_full", *_]:
                return "later", now + service.settings.lease
            case ["unknown_model", *_] if service.phase == "loading":
                return "later", now + service.settings.lease  # it may be one of our adapters
            case _:
                return _invalid(row[0], refusal_error(refusal))


def _invalid(task_id: str, error: TokenqError) -> _Verdict:
    log.warning("job failed", job_id=task_id[:200], code="invalid_request")
    return _refusal("invalid_request", str(error))


def _refusal(code: str, message: str) -> _Verdict:
    printable = message.encode(errors="replace").decode()
    return "refused", to_json({"code": code, "message": printable})
