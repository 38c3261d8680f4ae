"""How much work a worker takes: what its engine can run now, plus a small margin.

Slots are counted. The cache is followed through its effect: when it is full, the engine starts no
more jobs, so the prompts that still wait for their first token use up their allowance.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from tokenq_store.redis.claims import Room
from tokenq_worker.engines.protocol import EngineInfo
from tokenq_worker.jobs.job import Job
from tokenq_worker.settings import WorkerSettings

_JOBS_PER_CLAIM = 128
_SUSPECTS_COMPANY = 16


@dataclass(slots=True)
class _Load:
    sequences: int = 0
    unstarted_tokens: int = 0


class Admission:
    def __init__(
        self, info: EngineInfo, settings: WorkerSettings, on_more_room: Callable[[], None]
    ) -> None:
        self.jobs: dict[Job, None] = {}
        """Those that are generating or about to, oldest first."""
        self._settings = settings
        self._on_more_room = on_more_room
        self._slots = info.slots + max(info.slots // 4, 1)
        # One step's worth being computed and one waiting, unless the cache is too small for that.
        self._tokens = min(2 * info.step_tokens, info.cache_tokens or 2**62)
        self._all, self._urgent = _Load(), _Load()
        self._started = 0
        self._suspects: dict[Job, int] = {}
        self._someone_left = asyncio.Event()

    @property
    def sequences(self) -> int:
        return self._all.sequences

    def room(self) -> Room:
        jobs = _JOBS_PER_CLAIM
        if self._suspects:
            jobs = min(self._suspects.values()) - len(self.jobs)
        # An idle worker takes less at first, so that a burst which is still arriving gets sorted.
        tokens = self._tokens if self._started else self._tokens // 3
        return Room(
            jobs,
            self._slots - self._all.sequences,
            tokens - self._all.unstarted_tokens,
            self._slots - self._urgent.sequences,
            self._tokens - self._urgent.unstarted_tokens,
        )

    def enter(self, job: Job) -> None:
        self.jobs[job] = None
        self._count(job, job.claim.sequences, job.claim.tokens)
        if job.claim.crashes >= self._settings.max_crashes - 2:
            self._suspects[job] = 1
        elif job.claim.crashes >= self._settings.suspect_crashes:
            self._suspects[job] = _SUSPECTS_COMPANY

    async def turn(self, job: Job) -> None:
        """Hold a job that may be killing engines until few others, or none, would die with it."""
        while job in self._suspects and len(self.jobs) > self._suspects[job]:
            self._someone_left.clear()
            await self._someone_left.wait()

    def mark_started(self, job: Job) -> None:
        job.started = True
        self._started += 1
        self._count(job, 0, -job.claim.tokens)
        self._on_more_room()

    def free_slots(self, job: Job, count: int) -> None:
        """For choices that end before their job does. The last one's go with the job."""
        if 0 < count < job.sequences:
            self._count(job, -count, 0)
            self._on_more_room()

    def leave(self, job: Job) -> None:
        del self.jobs[job]
        self._started -= job.started
        self._suspects.pop(job, None)
        self._count(job, -job.sequences, 0 if job.started else -job.claim.tokens)
        self._someone_left.set()
        self._on_more_room()

    def _count(self, job: Job, sequences: int, tokens: int) -> None:
        job.sequences += sequences
        for load in (self._all, self._urgent) if job.urgent else (self._all,):
            load.sequences += sequences
            load.unstarted_tokens += tokens
