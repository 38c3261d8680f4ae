"""The life of a worker's asyncio side: load the engine, serve, drain, leave."""

import asyncio
import gc
import math
import pkgutil
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

from tokenq_schemas.errors import TokenqError
from tokenq_schemas.fleet import Phase
from tokenq_schemas.requests import REQUESTS
from tokenq_store.redis.connection import AsyncStore
from tokenq_worker.engines.protocol import Engine, EngineLoader
from tokenq_worker.formatters.registry import Formatters
from tokenq_worker.jobs import folder
from tokenq_worker.jobs.runner import Runner, Tally
from tokenq_worker.logs import log
from tokenq_worker.monitoring import durability, recording, watchdog
from tokenq_worker.scheduling.active_jobs import ActiveJobs
from tokenq_worker.scheduling.admission import Admission
from tokenq_worker.scheduling.intake import Intake
from tokenq_worker.scheduling.leases import Heartbeat
from tokenq_worker.settings import WorkerSettings

_YOUNG_OBJECTS = 20_000
"""More than a step's objects, which are then freed without a collection seeing them."""
_HAND_BACK_SECONDS = 5
"""After this, with Redis away, leases bring the jobs back instead."""

BackgroundWork = Callable[["Service"], Awaitable[None]]
"""Work that runs beside the jobs for as long as the worker lives, loading included."""


class Service:
    def __init__(self, settings: WorkerSettings, model: str, engine_flags: Sequence[str]) -> None:
        self.settings = settings
        self.model = model
        self.phase: Phase = "loading"
        self.slots: int | None = None
        self.store = AsyncStore(settings, lease=settings.lease, max_crashes=settings.max_crashes)
        self.tally = Tally()
        work = recording.Work(model)
        self.active = ActiveJobs(self.store, settings.stream_interval, work.count_last)
        self._recorder = recording.Recorder(
            self.store, lambda: work.take(self.active.jobs.values())
        )
        self.intake = Intake(self.store, self.active, model, settings)
        self._engine_flags = engine_flags
        self._formatters = Formatters(settings)
        self._heartbeat = Heartbeat(
            self.store,
            settings,
            model,
            self.active,
            self.tally,
            self._formatters.names,
            lambda: self.phase,
        )
        self._stop_asked = asyncio.Event()
        self._hurry = asyncio.Event()

    def ask_to_stop(self) -> None:
        """Drain and leave. Asking again skips the grace period."""
        (self._hurry if self._stop_asked.is_set() else self._stop_asked).set()

    async def run(
        self, background: Sequence[BackgroundWork], on_registered: Callable[[], None]
    ) -> bool:
        """Returns whether the engine was sound to the end."""
        await self._heartbeat.register(None, retry_for=None)
        await self._heartbeat.beat(retry_for=None)
        on_registered()
        upkeep = [self._heartbeat.run(), self.active.writer.run(), durability.watch(self.store)]
        upkeep += [folder.run(self.store, self.settings.tick), self._recorder.run()]
        beside = [self.intake.run(), *(work(self) for work in background)]
        try:
            await _first(self._live(), *upkeep, *map(_without_end, beside))
        finally:
            with suppress(TokenqError):
                await self._heartbeat.leave()
                await self._recorder.record()
        return self.phase not in ("dead", "hung")

    async def _live(self) -> None:
        log.info("loading", model=self.model, worker=self.settings.name)
        began = time.monotonic()
        loading = asyncio.ensure_future(self._load())
        await _first(loading, self._stop_asked.wait())
        if loading.cancelled():
            return
        engine = loading.result()
        self.slots = engine.info.slots
        try:
            await _first(self._heartbeat.register(engine.info, math.inf), self._stop_asked.wait())
            if not self._stop_asked.is_set():
                seconds = round(time.monotonic() - began, 1)
                log.info("ready", model=self.model, slots=engine.info.slots, seconds=seconds)
                await self._serve(engine)
        finally:
            await engine.close()

    async def _load(self) -> Engine:
        load: EngineLoader = await asyncio.to_thread(pkgutil.resolve_name, self.settings.engine)
        for model in REQUESTS.values():
            model.model_rebuild()  # builds the validators, which the first job should not wait for
        engine = await load(self.model, self._engine_flags)
        gc.freeze()  # the collector need not walk what loading left behind, ever again
        gc.set_threshold(_YOUNG_OBJECTS)
        return engine

    async def _serve(self, engine: Engine) -> None:
        admission = Admission(engine.info, self.intake.claimer, self.intake.review)
        runner = Runner(
            self.store,
            engine,
            admission,
            self._formatters,
            self.settings,
            self.tally,
            self._engine_failed,
        )
        self.phase = "ready"
        await self._report()  # first, as it tells Redis which jobs the worker can run
        self.intake.open(runner)
        await _first(self._watch(runner), self._drain_when_asked())
        await self._stop_taking_jobs()
        self.active.hand_back_all(engine_died=self.phase in ("dead", "hung"))
        await _first(self.active.empty.wait(), asyncio.sleep(_HAND_BACK_SECONDS))
        if left := len(self.active.jobs):
            log.warning("Redis is away; these jobs move on when their leases run out", jobs=left)

    async def _report(self) -> None:
        with suppress(TokenqError):
            await self._heartbeat.beat()

    async def _stop_taking_jobs(self) -> None:
        """And tell Redis at once, so that it wakes other workers."""
        await self.intake.close()
        await _first(self._report(), asyncio.sleep(self.settings.tick))

    async def _watch(self, runner: Runner) -> None:
        self._engine_failed(await watchdog.until_failure(runner))

    def _engine_failed(self, how: Phase = "dead") -> None:
        if self.phase not in ("dead", "hung"):
            log.error(f"the engine is {how}; handing its jobs back", jobs=len(self.active.jobs))
            self.phase = how
            self.intake.shut()
            self._stop_asked.set()
            self._hurry.set()

    async def _drain_when_asked(self) -> None:
        await self._stop_asked.wait()
        if self.phase == "ready":
            self.phase = "draining"
            log.info("draining", jobs=len(self.active.jobs), grace=self.settings.grace)
        await self._stop_taking_jobs()
        grace = asyncio.sleep(self.settings.grace)
        await _first(self.active.empty.wait(), self._hurry.wait(), grace)


async def _without_end(work: Awaitable[None]) -> None:
    """Work that is done does not end the worker, though work that fails does."""
    await work
    await asyncio.Event().wait()


async def _first(*work: Awaitable[Any]) -> None:
    """Wait for one to end, cancel the others, and raise what it raised."""
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for task in done:
        task.result()
