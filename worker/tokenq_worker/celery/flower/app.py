"""Flower's web application, changed where it would ask the workers what only Redis knows."""

import asyncio
import logging
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from celery import Celery
from flower.app import Flower, rewrite_handler
from flower.options import options
from flower.urls import settings
from tornado import httputil, template, web

from tokenq_schemas.errors import TokenqError
from tokenq_schemas.fleet import ModelStatus
from tokenq_store.redis import jobs, models
from tokenq_store.redis.connection import AsyncStore
from tokenq_store.redis.records import INFO_FIELDS
from tokenq_store.redis.scripts import Operation
from tokenq_worker.celery.broker import broker_config
from tokenq_worker.celery.flower import api, pages
from tokenq_worker.celery.flower.state import JobsState, with_time_so_far
from tokenq_worker.celery.flower.workers import SECONDS_SHOWN_OFFLINE, Workers
from tokenq_worker.monitoring.recording import Recorder

T = TypeVar("T")

_HERE = Path(__file__).parent
_SECONDS_BETWEEN_CHECKS = 5
_JOBS_PER_CALL = 250


class TokenqFlower(Flower):  # type: ignore[misc]
    def __init__(self, store: AsyncStore, credentials: str, max_jobs: int, url_prefix: str) -> None:
        """`url_prefix` is empty, or has a slash at its start and none at its end."""
        options.basic_auth = [credentials]
        options.url_prefix = url_prefix
        options.enable_events = False  # it would change other Celery apps' workers on this Redis
        options.purge_offline_workers = SECONDS_SHOWN_OFFLINE
        options.tasks_columns = "uuid,state,result,received,runtime,worker,kwargs"
        options.format_task = with_time_so_far
        logging.getLogger("tornado.access").disabled = True
        celery = Celery("tokenq")
        celery.conf.update(broker_config(store.address))
        own = {"template_loader": _Templates(), "static_url_prefix": f"{url_prefix}/static/"}
        super().__init__(options=options, capp=celery, **settings | own)
        self.store = store
        self.jobs = self.events.state = JobsState(max_tasks_in_memory=max_jobs)
        self.fleet_workers = Workers(self.jobs)
        assets = web.url("/assets/(.*)", _Assets, {"path": _HERE / "assets"}, "asset")
        routes = [*pages.ROUTES, *api.ROUTES, assets]
        self.add_handlers(
            ".*", [rewrite_handler(route, url_prefix) if url_prefix else route for route in routes]
        )
        self.add_transform(_NothingFromOutside)

    def find_handler(self, request: httputil.HTTPServerRequest, **more: Any) -> Any:
        """A proxy may or may not take the prefix off."""
        if request.path == options.url_prefix:
            request.path += "/"
        elif not request.path.startswith(f"{options.url_prefix}/"):
            request.path = options.url_prefix + request.path
        return super().find_handler(request, **more)

    async def follow_fleet(self) -> NoReturn:
        self.events.start()
        self._recording = asyncio.create_task(Recorder(self.store).run())  # no worker may be up
        while True:
            with suppress(TokenqError):
                await self.fleet()
                ids = list(filter(self.jobs.is_unfinished, self.jobs.tasks.data))
                for start in range(0, len(ids), _JOBS_PER_CALL):
                    await self.catch_up(ids[start : start + _JOBS_PER_CALL])
            await asyncio.sleep(_SECONDS_BETWEEN_CHECKS)

    async def fleet(self) -> list[ModelStatus]:
        fleet = await self.run(models.overview())
        self.fleet_workers.update(fleet, time.time())
        return fleet

    async def catch_up(self, ids: list[str]) -> None:
        """Events are not kept, so any that were sent while Flower was not listening are lost."""
        before = [self.jobs.state_of(job_id) for job_id in ids]
        records = await self.run(jobs.fetch_many(ids, INFO_FIELDS))
        for job_id, record, state in zip(ids, records, before, strict=True):
            if state != self.jobs.state_of(job_id):
                continue  # an event came meanwhile, and may be newer than the record
            if record:
                self.jobs.correct(record.info())
            elif self.jobs.is_unfinished(job_id):
                self.jobs.forget(job_id)

    async def run(self, operation: Operation[T]) -> T:
        return await self.store.run(operation, 0)


class _Templates(template.BaseLoader):
    """Ours, or else Flower's. `flower/NAME` is always Flower's."""

    def resolve_path(self, name: str, parent_path: str | None = None) -> str:
        return name

    def _create_template(self, name: str) -> template.Template:
        path = _HERE / "templates" / name
        if not path.exists():
            path = Path(settings["template_path"], name.removeprefix("flower/"))
        return template.Template(path.read_bytes(), name=name, loader=self)


class _Assets(web.StaticFileHandler):
    def set_extra_headers(self, path: str) -> None:
        self.set_header("Cache-Control", "no-cache")  # or a browser would keep them past an upgrade


class _NothingFromOutside(web.OutputTransform):
    def transform_first_chunk(
        self, status_code: int, headers: httputil.HTTPHeaders, chunk: bytes, finishing: bool
    ) -> tuple[int, httputil.HTTPHeaders, bytes]:
        headers["Content-Security-Policy"] = (
            "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'"
        )
        return status_code, headers, chunk
