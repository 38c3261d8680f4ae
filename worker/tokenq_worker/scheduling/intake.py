"""Claims jobs when Redis wakes the worker, when it has room again, and once in each tick."""

import asyncio

from tokenq_schemas.errors import TokenqError
from tokenq_store.redis.claims import Claimer
from tokenq_store.redis.connection import AsyncStore
from tokenq_store.redis.waiting import Waiter
from tokenq_worker.jobs.runner import Runner
from tokenq_worker.logs import log
from tokenq_worker.scheduling.active_jobs import ActiveJobs
from tokenq_worker.scheduling.next_claim import NextClaim
from tokenq_worker.settings import WorkerSettings

_PAUSE_AFTER_ERROR = 0.5


class Intake:
    def __init__(
        self, store: AsyncStore, active: ActiveJobs, model: str, settings: WorkerSettings
    ) -> None:
        self.claimed = 0
        self.claimer = Claimer(model, settings.name)
        self._store = store
        self._active = active
        self._settings = settings
        self._runner: Runner | None = None
        self._next: NextClaim | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._due = asyncio.Event()
        self._claiming = asyncio.Lock()
        self._problem = ""

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._listen())
            while await self._due.wait():
                self._due.clear()
                async with self._claiming:
                    if self._runner:
                        await self._claim(self._runner)

    def open(self, runner: Runner) -> None:
        self._runner = runner
        self._due.set()

    def shut(self) -> None:
        """Take nothing more."""
        self._runner = None

    async def close(self) -> None:
        """Shut, and let a claim that is under way land."""
        self.shut()
        async with self._claiming:
            pass

    def review(self) -> None:
        """Call when there may be more room."""
        if self._next is None or self._due.is_set():
            return
        if self._timer:
            self._timer.cancel()
        if (wait := self._next.wait()) == 0:
            self._due.set()
        elif wait is not None:
            self._timer = asyncio.get_running_loop().call_later(wait, self.review)

    async def _listen(self) -> None:
        """A wait that runs out leads to a claim too, so no job depends on a wake-up."""
        async with Waiter(self._store, self._settings.tick) as waiter:
            while True:
                await waiter.for_jobs(self._settings.name)
                self._due.set()

    async def _claim(self, runner: Runner) -> None:
        self._next = None
        room = runner.admission.room()
        try:
            outcome = await self._store.run(self.claimer.claim(room), retry_for=0)
        except TokenqError as error:
            if self._problem != (problem := str(error)):
                log.warning("cannot take jobs", reason=problem)
            self._problem = problem
            await asyncio.sleep(_PAUSE_AFTER_ERROR)
            return
        self._problem = ""
        self.claimed += len(outcome.claims)
        for claim in outcome.claims:
            self._active.start(claim, runner)
        self._next = NextClaim(runner.admission, outcome, room)
        self.review()
