"""Decides which doorbells the worker listens for, and claims jobs when one rings."""

import asyncio

from tokenq_schemas.errors import TokenqError
from tokenq_schemas.requests import PRIORITIES
from tokenq_store.redis.claims import Claim, Claimer, Room
from tokenq_store.redis.connection import AsyncStore
from tokenq_store.redis.scripts import Call
from tokenq_worker.jobs.runner import Runner
from tokenq_worker.logs import log
from tokenq_worker.scheduling.active_jobs import ActiveJobs

_NO_ROOM = Room(0, 0, 0, 0, 0)
_PAUSE_AFTER_ERROR = 0.5


class Intake:
    def __init__(self, store: AsyncStore, active: ActiveJobs, model: str, worker: str) -> None:
        self._store = store
        self._active = active
        self._claimer = Claimer(store, model, worker)
        self._nudge = store.keys.nudge(worker)
        self._doorbells = [store.keys.doorbells(model, priority) for priority in PRIORITIES]
        self._runner: Runner | None = None
        self._needs_nudge = asyncio.Event()
        self._claiming = asyncio.Lock()
        self._problem = ""
        self.lists = [self._nudge]
        """What Celery's consumer waits on. It reads this from its own thread."""

    def open(self, runner: Runner) -> None:
        self._runner = runner
        self.review()

    def shut(self) -> None:
        """Take nothing more."""
        self._runner = None
        self.review()

    async def close(self) -> None:
        """Shut, and wait until a claim that was under way has landed."""
        self.shut()
        async with self._claiming:
            pass

    def review(self) -> None:
        """Call when room may have changed."""
        room = self._room()
        count = 0
        if room.jobs > 0 and min(room.urgent_slots, room.urgent_tokens) > 0:
            count = len(PRIORITIES) if min(room.slots, room.tokens) > 0 else 1
        if count + 1 > len(self.lists):
            self._needs_nudge.set()
        if count + 1 != len(self.lists):
            self.lists = [self._nudge, *self._doorbells[:count]]

    async def claim(self) -> list[Claim]:
        """Start the jobs that there is room for. With none, this puts the doorbell back."""
        async with self._claiming:
            runner = self._runner
            try:
                claims = await self._claimer.claim(self._room())
            except TokenqError as error:
                if self._problem != (problem := str(error)):
                    log.warning("cannot take jobs", reason=problem)
                self._problem = problem
                await asyncio.sleep(_PAUSE_AFTER_ERROR)
                return []
            self._problem = ""
            if runner:
                for claim in claims:
                    self._active.start(claim, runner)
            self.review()
            return claims

    async def send_nudges(self) -> None:
        while await self._needs_nudge.wait():
            self._needs_nudge.clear()
            try:
                await self._store.run(Call("nudge", self._nudge), 0)
            except TokenqError:
                continue  # the consumer's wait also ends by itself, within a second

    def _room(self) -> Room:
        return self._runner.admission.room() if self._runner else _NO_ROOM
