"""A worker's upkeep in Redis: its presence, its model, its leases, and the sweep."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence

from tokenq_schemas.errors import TokenqError
from tokenq_schemas.fleet import Phase, WorkerReport
from tokenq_store.redis import archive, models, workers
from tokenq_store.redis.connection import AsyncStore
from tokenq_store.redis.scripts import Operation
from tokenq_worker.engines.protocol import EngineInfo
from tokenq_worker.jobs.runner import Tally
from tokenq_worker.logs import log
from tokenq_worker.scheduling.active_jobs import ActiveJobs
from tokenq_worker.settings import WorkerSettings


class Heartbeat:
    def __init__(
        self,
        store: AsyncStore,
        settings: WorkerSettings,
        model: str,
        active: ActiveJobs,
        tally: Tally,
        formatters: Sequence[str],
        phase: Callable[[], Phase],
    ) -> None:
        self._info: EngineInfo | None = None
        self._lost_names: dict[str, str] = {}
        self._archive_id = ""
        self._store = store
        self._settings = settings
        self._model = model
        self._active = active
        self._tally = tally
        self._formatters = formatters
        self._phase = phase
        self._started_at = time.time()
        self._counted = time.monotonic(), 0

    async def run(self) -> None:
        reachable = True
        while True:
            await asyncio.sleep(self._settings.tick)
            self._active.checkpoint()
            try:
                await self.beat()
            except TokenqError as error:
                if reachable:
                    log.warning("lost Redis; running jobs go on", reason=str(error))
                reachable = False
            else:
                if not reachable:
                    log.info("Redis is back")
                reachable = True

    async def register(self, info: EngineInfo | None, retry_for: float | None) -> None:
        """Take the model's name and, once it is loaded, its others. Raises if one is not free."""
        await self._store.run(self._registration("refuse", info), retry_for)
        self._info = info

    async def beat(self, retry_for: float | None = 0) -> None:
        run = self._store.run
        # Before the model, without which a wiped Redis accepts no job.
        self._archive_id = await run(archive.remind(self._archive_id), retry_for)
        taken = await run(self._registration("skip", self._info), retry_for)  # Redis may lose it
        if taken and taken != self._lost_names:
            log.warning("new jobs for these names go to another model", names=taken)
        self._lost_names = taken
        aliases = self._info.aliases if self._info else None
        offers = workers.Offers(aliases, self._formatters, self._settings.webhooks)
        beat = workers.heartbeat(self._model, self._report(), offers, self._active.jobs)
        for held, word in (await run(beat, retry_for)).items():
            if word == "fenced":
                self._active.release(held)
            elif job := self._active.jobs.get(held):
                job.buffer.vouch()
        for job_id in await run(workers.sweep(self._model), retry_for):
            log.warning("recovered a job whose lease ran out", job_id=job_id)

    async def leave(self) -> None:
        await self._store.run(workers.leave(self._model, self._settings.name), 0)
        if self._info is None:  # a mistyped name must not make the default model ambiguous
            await self._store.run(models.forget_if_never_loaded(self._model), 0)

    def _registration(
        self, if_taken: models.IfTaken, info: EngineInfo | None
    ) -> Operation[dict[str, str]]:
        kind, aliases = (info.kind, info.aliases) if info else (None, ())
        return models.register(self._model, kind, aliases, if_taken)

    def _report(self) -> WorkerReport:
        then, tokens_then = self._counted
        self._counted = now, tokens = time.monotonic(), self._tally.tokens
        return WorkerReport(
            name=self._settings.name,
            phase=self._phase(),
            pid=os.getpid(),
            started_at=self._started_at,
            jobs=len(self._active.jobs),
            slots=self._info.slots if self._info else None,
            context=self._info.context if self._info else None,
            tokens_per_second=round((tokens - tokens_then) / max(now - then, 1e-3), 1),
        )
