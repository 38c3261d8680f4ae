"""The pages. Each is fetched again every two seconds by assets/live.js."""

import time
from contextlib import suppress
from typing import Any

from flower.views.tasks import TasksView
from flower.views.workers import WorkersView
from tornado import web

from tokenq_schemas.errors import TokenqError
from tokenq_store.redis import archive, batch_reports, jobs, memory, stats, workers
from tokenq_store.redis.records import INFO_FIELDS
from tokenq_worker.celery.flower import findings
from tokenq_worker.celery.flower.handler import Page
from tokenq_worker.celery.flower.state import with_time_so_far

_MOST_JOBS = 100


class _Overview(Page):
    async def get(self) -> None:
        run, usage = self.application.run, None
        with suppress(TokenqError):  # an ACL may forbid it
            usage = await run(memory.usage())
        evidence = findings.Evidence(
            self.fleet,
            by_model=await run(stats.read("model", findings.RECENT_STEPS)),
            by_tenant=await run(stats.read("tenant", 1)),
            memory=usage,
            archive=await run(archive.status()),
        )
        self.render(
            "overview.html",
            findings=findings.findings(evidence),
            fleet=self.fleet,
            depth=findings.depth,
            oldest_wait=findings.oldest_wait,
            workers=[one for one in self.application.fleet_workers.listed() if one.model],
            batches=await run(batch_reports.running()),
        )


class _Workers(Page, WorkersView):  # type: ignore[misc]
    async def get(self) -> None:
        if self.get_argument("json", default=False, type=bool):
            await WorkersView.get(self)
        else:
            listed = self.application.fleet_workers.listed()
            self.render("workers.html", workers=listed, now=time.time())

    def write(self, answer: Any) -> None:
        """Flower's JSON is from Celery's heartbeats, which end while a worker drains."""
        for row in answer["data"] if isinstance(answer, dict) else ():
            if (worker := self.application.fleet_workers.get(row["hostname"])) and worker.model:
                held = worker.report.jobs if worker.report else 0
                row.update(phase=worker.phase, status=bool(worker.report), active=held)
        super().write(answer)


class _Worker(Page):
    async def get(self, name: str) -> None:
        if (worker := self.application.fleet_workers.get(name)) is None:
            raise web.HTTPError(404, "%s", f"No worker named {name} is up.")
        ids = sorted(await self.application.run(workers.jobs_of(name)))
        records = await self.application.run(jobs.fetch_many(ids[:_MOST_JOBS], INFO_FIELDS))
        held = [record.info() for record in records if record]
        self.render("worker.html", worker=worker, jobs=held, total=len(ids), now=time.time())


class _Tasks(Page, TasksView): ...  # type: ignore[misc]


class _Task(Page):
    async def get(self, job_id: str) -> None:
        await self.look_up(job_id)
        if (task := self.application.jobs.tasks.get(job_id)) is None:
            raise web.HTTPError(404, "%s", f"No job has the id {job_id}.")
        self.render("task.html", task=with_time_so_far(task), now=time.time())


class _Broker(Page):
    def get(self) -> None:
        self.render("broker.html", fleet=self.fleet, store=self.application.store)


ROUTES = [
    web.url("/", _Overview, name="overview"),
    web.url("/workers", _Workers),
    web.url("/worker/(.+)", _Worker),
    web.url("/tasks", _Tasks),
    web.url("/task/(.+)", _Task),
    web.url("/broker", _Broker),
]
