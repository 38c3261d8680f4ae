"""Flower's API, less what cannot work on a tokenq worker, and with the overview's routes."""

import asyncio
import re
import time
from typing import Any

from flower.api.control import TaskRevoke
from flower.api.tasks import TaskInfo
from flower.api.workers import ListWorkers
from flower.views.monitor import Metrics
from flower.views.tasks import TasksDataTable
from tornado import web

from tokenq_schemas.errors import ArchiveUnavailable
from tokenq_schemas.fields import NAME_PATTERN
from tokenq_store.redis import models, stats, tasks
from tokenq_store.redis.keys import STATS_SECONDS, STATS_STEPS
from tokenq_worker.celery.flower.charts import charts
from tokenq_worker.celery.flower.findings import depth
from tokenq_worker.celery.flower.handler import Handler
from tokenq_worker.celery.flower.state import with_time_so_far

_SECONDS_TO_REACT = 5


class _Charts(Handler):
    async def get(self) -> None:
        by = self.get_argument("by", "model")
        steps = self.get_argument("minutes", 60, type=int) * 60 // STATS_SECONDS
        if by not in ("model", "tenant") or not 0 < steps <= STATS_STEPS:
            raise web.HTTPError(400, "Give by=model or by=tenant, and minutes from 1 to 60")
        work = await self.application.run(stats.read(by, steps))
        storage = await self.application.run(stats.read("storage", steps, max(work)))
        self.write(await asyncio.to_thread(charts, work, storage))


class _Pause(Handler):
    async def post(self, action: str, name: str) -> None:
        model = await self.application.run(models.set_paused(name, action == "pause"))
        self.write({"message": f"{model} is {action}d"})


class _QueueLengths(Handler):
    """Flower's own knows only the queues of workers that it has inspected."""

    def get(self) -> None:
        queues = [
            {
                "name": self.application.store.keys.queue(model.name),
                "messages": depth(model),
                "messages_ready": depth(model),
                "consumers": sum(worker.phase == "ready" for worker in model.workers),
                "paused": model.paused,
            }
            for model in self.fleet
        ]
        self.write({"active_queues": queues})


class _ListWorkers(Handler, ListWorkers):  # type: ignore[misc]
    """Flower's own answers with what it heard the last time."""

    async def get(self) -> None:
        if not self.get_argument("status", default=False, type=bool):
            began, inspected = time.time(), self.application.workers
            await self.application.update_workers(self.get_argument("workername", escape=False))
            for name in [name for name in inspected if inspected[name].get("timestamp", 0) < began]:
                del inspected[name]
        self.request.arguments.pop("refresh", None)
        await ListWorkers.get(self)


class _ShutDown(Handler):
    """Answers once the worker has begun to, as Celery's command has no reply."""

    async def post(self, name: str) -> None:
        def is_serving() -> bool:
            worker = self.application.fleet_workers.get(name)
            return bool(worker and worker.can_shut_down)

        if not is_serving():
            raise web.HTTPError(409, "%s", f"{name} is not up, or is already leaving")
        await asyncio.to_thread(self.capp.control.shutdown, [name])
        give_up_at = time.monotonic() + _SECONDS_TO_REACT
        while is_serving():
            if time.monotonic() > give_up_at:
                raise web.HTTPError(504, "%s", f"{name} has not reacted: it may have died")
            await asyncio.sleep(0.1)
            await self.application.fleet()
        self.write({"message": f"{name} is no longer taking jobs"})


class _TasksTable(Handler, TasksDataTable):  # type: ignore[misc]
    """A search that may be a job's id also looks in Redis and the archive."""

    _trouble = ""

    async def get(self) -> None:
        search, known = self.get_argument("search[value]", ""), self.application.jobs.tasks
        if re.fullmatch(NAME_PATTERN, search) and not search.startswith("state:"):
            try:
                await self.look_up(search)
            except ArchiveUnavailable as error:
                self._trouble = f"Archived jobs were not searched: {error}."
        if task := known.get(search):  # Flower's syntax has no way to ask for some ids
            row = with_time_so_far(task).as_dict()
            row["worker"] = task.worker and task.worker.hostname
            counts = {"recordsTotal": len(known), "recordsFiltered": 1}
            self.write({"draw": self.get_argument("draw", type=int), "data": [row], **counts})
        else:
            TasksDataTable.get(self)

    def write(self, answer: Any) -> None:
        super().write({"searchError": self._trouble} | answer if self._trouble else answer)


class _TaskInfo(Handler, TaskInfo):  # type: ignore[misc]
    async def get(self, task_id: str) -> None:
        await self.look_up(task_id)
        TaskInfo.get(self, task_id)


class _Revoke(Handler, TaskRevoke):  # type: ignore[misc]
    """Works with no worker up, and answers only once the job has ended."""

    async def post(self, task_id: str) -> None:
        [state] = await self.application.run(tasks.revoke([task_id]))
        if state:
            await self.look_up(task_id)
            self.write({"message": f"The job is {state}"})
        else:
            await TaskRevoke.post(self, task_id)


class _Metrics(Metrics):  # type: ignore[misc]
    """Flower's own asks for no password."""

    @web.authenticated
    async def get(self) -> None:
        await super().get()


class _Gone(Handler):
    def get(self) -> None:
        raise web.HTTPError(404, "This does not apply to tokenq's workers and jobs")

    post = get


ROUTES = [
    web.url("/api/charts", _Charts, name="charts"),
    web.url("/api/model/(pause|resume)/(.+)", _Pause, name="pause"),
    web.url("/api/queues/length", _QueueLengths),
    web.url("/api/workers", _ListWorkers),
    web.url("/api/worker/shutdown/(.+)", _ShutDown, name="shutdown"),
    web.url("/api/task/info/(.+)", _TaskInfo),
    web.url("/api/task/revoke/(.+)", _Revoke, name="revoke"),
    web.url("/tasks/datatable", _TasksTable),
    web.url("/metrics", _Metrics),
    web.url("/api/worker/(?:pool|queue)/.*", _Gone),
    web.url("/api/task/(?:apply|async-apply|send-task|result|abort|timeout|rate-limit)/.*", _Gone),
]
