"""Flower's web application, changed where it would ask the workers what only Redis knows."""

import asyncio
import logging
from contextlib import suppress
from typing import Any, NoReturn, Self, TypeVar

from celery import Celery
from flower.api.control import TaskRevoke
from flower.api.tasks import GetQueueLengths, TaskInfo
from flower.app import Flower
from flower.options import options
from flower.urls import settings
from flower.views.broker import BrokerView
from flower.views.monitor import Metrics
from flower.views.tasks import TaskView
from tornado import web

from tokenq_schemas.errors import TokenqError
from tokenq_store.redis import jobs, models, tasks
from tokenq_store.redis.connection import Store
from tokenq_store.redis.records import INFO_FIELDS
from tokenq_store.redis.scripts import Operation
from tokenq_worker.celery.broker import broker_config
from tokenq_worker.celery.flower.state import JobsState

T = TypeVar("T")

_SECONDS_BETWEEN_CHECKS = 5
_JOBS_PER_CALL = 250
_SECONDS_SHOWN_OFFLINE = 600


class TokenqFlower(Flower):  # type: ignore[misc]
    def __init__(self, store: Store, credentials: str, max_jobs: int) -> None:
        options.basic_auth = [credentials]
        options.enable_events = False  # it would change other Celery apps' workers on this Redis
        options.purge_offline_workers = _SECONDS_SHOWN_OFFLINE
        options.tasks_columns = "uuid,state,result,received,runtime,worker,kwargs"
        logging.getLogger("tornado.access").disabled = True
        celery = Celery("tokenq")
        celery.conf.update(broker_config(store.address))
        super().__init__(options=options, capp=celery, **settings)
        self.store = store
        self.jobs = self.events.state = JobsState(max_tasks_in_memory=max_jobs)
        self.add_handlers(
            ".*",
            [
                (r"/broker", _BrokerView),
                (r"/api/queues/length", _QueueLengths),
                (r"/task/(.+)", _TaskView),
                (r"/api/task/info/(.*)", _TaskInfo),
                (r"/api/task/revoke/(.+)", _Revoke),
                (r"/metrics", _Metrics),
            ],
        )

    async def follow_jobs(self) -> NoReturn:
        self.events.start()
        self.update_workers()
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_CHECKS)
            ids = list(filter(self.jobs.is_unfinished, self.jobs.tasks.data))
            for start in range(0, len(ids), _JOBS_PER_CALL):
                await self.catch_up(ids[start : start + _JOBS_PER_CALL])

    async def catch_up(self, ids: list[str]) -> None:
        """Events are not kept, so any that were sent while Flower was not listening are lost."""
        before = [self.jobs.state_of(job_id) for job_id in ids]
        with suppress(TokenqError):
            records = await self.run(jobs.fetch_many(ids, INFO_FIELDS))
            for job_id, record, state in zip(ids, records, before, strict=True):
                if state != self.jobs.state_of(job_id):
                    continue  # an event came meanwhile, and may be newer than the record
                if record:
                    self.jobs.correct(record.info())
                elif self.jobs.is_unfinished(job_id):
                    self.jobs.forget(job_id)

    async def run(self, operation: Operation[T]) -> T:
        return await asyncio.to_thread(lambda: self.store.run(operation, 0))


class _OnRedis(web.RequestHandler):
    application: TokenqFlower

    async def run(self, operation: Operation[T]) -> T:
        try:
            return await self.application.run(operation)
        except TokenqError as error:
            raise web.HTTPError(503, "%s", str(error)) from None


class _EveryQueue(_OnRedis):
    """Is its own broker, as Flower's knows only the queues of workers that it has inspected."""

    def get_broker(self) -> Self:
        return self

    async def queues(self, names: list[str]) -> list[dict[str, Any]]:
        return [
            {
                "name": self.application.store.keys.queue(model.name),
                "messages": (waiting := sum(queue.depth for queue in model.queues.values())),
                "messages_ready": waiting,
                "consumers": sum(worker.phase == "ready" for worker in model.workers),
            }
            for model in await self.run(models.overview())
        ]


class _AnyJob(_OnRedis):
    """Also one from before Flower started, or beyond its history."""

    @web.authenticated
    async def prepare(self) -> None:
        await self.application.catch_up(self.path_args)


class _BrokerView(_EveryQueue, BrokerView): ...  # type: ignore[misc]


class _QueueLengths(_EveryQueue, GetQueueLengths): ...  # type: ignore[misc]


class _TaskView(_AnyJob, TaskView): ...  # type: ignore[misc]


class _TaskInfo(_AnyJob, TaskInfo): ...  # type: ignore[misc]


class _Revoke(_OnRedis, TaskRevoke):  # type: ignore[misc]
    """Works with no worker up, and answers only once the job has ended."""

    def write_error(self, status_code: int, **details: Any) -> None:
        if status_code == 401:  # a browser that came straight to /task/ID must be asked again
            self.set_header("WWW-Authenticate", 'Basic realm="flower"')
        super().write_error(status_code, **details)

    @web.authenticated
    async def post(self, task_id: str) -> None:
        [state] = await self.run(tasks.revoke([task_id]))
        if state:
            self.write({"message": f"The job is {state}"})
        else:
            await TaskRevoke.post(self, task_id)


class _Metrics(Metrics):  # type: ignore[misc]
    """Flower's own asks for no password."""

    @web.authenticated
    async def get(self) -> None:
        await super().get()
