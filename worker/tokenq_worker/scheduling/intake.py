"""Waits for jobs while there is room for them, and claims them."""

import asyncio
from collections.abc import Sequence

from tokenq_schemas.errors import TokenqError
from tokenq_schemas.requests import PRIORITIES, Priority
from tokenq_store.redis.claims import Claimer, Room
from tokenq_store.redis.connection import AsyncStore
from tokenq_store.redis.waiting import Waiter
from tokenq_worker.jobs.runner import Runner
from tokenq_worker.logs import log
from tokenq_worker.scheduling.active_jobs import ActiveJobs
from tokenq_worker.settings import WorkerSettings

_NO_ROOM = Room(0, 0, 0, 0, 0)
_PAUSE_AFTER_ERROR = 0.5


class Intake:
    def __init__(
        self, store: AsyncStore, active: ActiveJobs, model: str, settings: WorkerSettings
    ) -> None:
        self.claimed = 0
        self._store = store
        self._active = active
        self._model = model
        self._settings = settings
        self._claimer = Claimer(model, settings.name)
        self._runner: Runner | None = None
        self._urgent_room, self._room_for_all = asyncio.Event(), asyncio.Event()
        self._waits: list[asyncio.Task[None]] = []
        self._claiming = asyncio.Lock()
        self._problem = ""

    async def run(self) -> None:
        """Interactive jobs have their own wait, so no change of room has to interrupt one."""
        async with asyncio.TaskGroup() as group:
            self._waits = [
                group.create_task(self._take(PRIORITIES[:1], self._urgent_room)),
                group.create_task(self._take(PRIORITIES[1:], self._room_for_all)),
            ]

    def open(self, runner: Runner) -> None:
        self._runner = runner
        self.review()

    def shut(self) -> None:
        """Take nothing more."""
        self._runner = None
        self.review()

    async def close(self) -> None:
        """Shut, let a claim that is under way land, and leave all wake-ups to other workers."""
        self.shut()
        async with self._claiming:
            for wait in self._waits:
                wait.cancel()

    def review(self) -> None:
        """Call when room may have changed."""
        room = self._room()
        urgent = min(room.jobs, room.urgent_slots, room.urgent_tokens) > 0
        _set(self._urgent_room, urgent)
        _set(self._room_for_all, urgent and min(room.slots, room.tokens) > 0)

    async def _take(self, priorities: Sequence[Priority], has_room: asyncio.Event) -> None:
        async with Waiter(self._store, self._settings.tick) as waiter:
            while await has_room.wait():
                if await waiter.for_jobs(self._model, self._settings.name, priorities):
                    await self._claim()

    async def _claim(self) -> None:
        async with self._claiming:
            runner = self._runner
            try:
                claims = await self._store.run(self._claimer.claim(self._room()), retry_for=0)
            except TokenqError as error:
                if self._problem != (problem := str(error)):
                    log.warning("cannot take jobs", reason=problem)
                self._problem = problem
                await asyncio.sleep(_PAUSE_AFTER_ERROR)
                return
            self._problem = ""
            self.claimed += len(claims)
            if runner:
                for claim in claims:
                    self._active.start(claim, runner)
            self.review()

    def _room(self) -> Room:
        return self._runner.admission.room() if self._runner else _NO_ROOM


def _set(event: asyncio.Event, value: bool) -> None:
    if value:
        event.set()
    else:
        event.clear()
