"""How much work a worker takes: what its engine can run now, plus a small margin.

Slots are counted. The cache is followed through its effect: when it is full, the engine starts no
more jobs, so the prompts that still wait for their first token use up their allowance.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from tokenq_schemas.requests import PRIORITIES, Priority
from tokenq_store.redis.claims import Allowance, Claimer, Room
from tokenq_store.redis.records import PROGRESS_TOKENS
from tokenq_worker.engines.protocol import EngineInfo, PromptInfo, most_at_once
from tokenq_worker.jobs.job import Job
from tokenq_worker.scheduling.conversations import Context, Conversations
from tokenq_worker.scheduling.recent_prefixes import RecentPrefixes

_GATHER_SECONDS = 0.25


@dataclass(slots=True)
class _Load:
    slots: int = 0
    unstarted_tokens: int = 0


class Admission:
    def __init__(
        self,
        info: EngineInfo,
        claimer: Claimer,
        on_more_room: Callable[[], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.jobs: dict[Job, Context] = {}
        """Those that are generating or about to, oldest first."""
        self.suspect: Job | None = None
        """It may be killing engines, and has this one to itself until it gets on."""
        self.wide: set[Job] = set()
        """Those that can fill half of the slots."""
        self.conversations = Conversations(info, claimer, clock)
        self.clock = clock
        self._info = info
        self._claimer = claimer
        self._recent = RecentPrefixes(info, claimer.evicted, clock)
        self._on_more_room = on_more_room
        self._slots = info.slots + max(info.slots // 4, 1)
        # One step's worth being computed and one waiting, unless the cache is too small for that.
        self._tokens = min(2 * info.step_tokens, info.cache_tokens or 2**40)
        self._loads = {priority: _Load() for priority in PRIORITIES}
        self._tenants: Counter[str] = Counter()
        self._started, self._busy_since = 0, 0.0
        self._someone_left = asyncio.Event()

    @property
    def free_slots(self) -> int:
        """Negative if sequences wait for one."""
        return self._info.slots - sum(load.slots for load in self._loads.values())

    @property
    def unstarted_tokens(self) -> int:
        return sum(load.unstarted_tokens for load in self._loads.values())

    def gathering(self) -> float:
        """Seconds left for which a worker that was idle takes less, so that a burst gets sorted."""
        if self._started or not self.jobs:
            return 0 if self.jobs else _GATHER_SECONDS
        return max(self._busy_since + _GATHER_SECONDS - self.clock(), 0)

    def allowed(self) -> dict[Priority, Allowance]:
        """Lower priorities leave the margin to a normal job, and give way to an interactive one."""
        urgent, normal, batch = self._loads.values()
        slots, tokens = self._slots - urgent.slots, self._tokens - urgent.unstarted_tokens
        allowed: dict[Priority, Allowance] = {"interactive": Allowance(slots, tokens)}
        slots, tokens = slots - normal.slots, tokens - normal.unstarted_tokens
        tokens -= 2 * self._tokens // 3 if self.gathering() else 0
        allowed["normal"] = Allowance(slots - min(batch.slots, self._info.slots), tokens)
        allowed["batch"] = Allowance(slots - batch.slots, tokens - batch.unstarted_tokens)
        return allowed

    def room(self) -> Room:
        """For the next claim, which also gets what the jobs have used since the last."""
        for job in self.jobs:
            if job.own_tokens > job.charged:
                self._charge(job)
        return Room(
            is_open=self.suspect is None,
            allowed=self.allowed(),
            jobs=len(self.jobs),
            holds={priority: load.slots > 0 for priority, load in self._loads.items()},
            slots=self._info.slots,
            free_slots=self.free_slots,
            cache_tokens=self._info.cache_tokens or 2**40,
            spare_tokens=self._recent.spare_tokens(),
            prefill_rate=self._info.prefill_rate or 2**40,
            cache=self.conversations.cache_room(),
            places=self.conversations.places(),
        )

    def enter(self, job: Job) -> None:
        claim = job.claim
        if not self.jobs:
            self._busy_since = self.clock()
        self.jobs[job] = self.conversations.enter(claim)
        self._recent.use(claim.prefix)
        job.charged, job.ahead = claim.tokens, not self._tenants[claim.tenant]
        self._tenants[claim.tenant] += 1
        self._count(job, claim.sequences, claim.tokens)
        if claim.alone:
            self.suspect = job
        if claim.sequences > max(self._info.slots // 2, 1):
            self.wide.add(job)

    async def turn(self, job: Job) -> None:
        """Hold a suspect until no other job would die with it."""
        while job is self.suspect and len(self.jobs) > 1:
            self._someone_left.clear()
            await self._someone_left.wait()

    def clear_if_advancing(self, job: Job) -> None:
        if job.generated >= PROGRESS_TOKENS * job.sequences:
            self.suspect = None
            self._on_more_room()

    def mark_started(self, job: Job, prompt: PromptInfo | None) -> None:
        job.started = True
        self._started += 1
        self._count(job, 0, -job.claim.tokens)
        if prompt:
            self.conversations.measure(self.jobs[job], job.claim, len(prompt.token_ids))
        self._on_more_room()

    def end_choices(self, job: Job, sequences: int) -> None:
        """For choices that end before their job does. The last one's slots go with the job."""
        if 0 < sequences < job.sequences:
            self._count(job, -sequences, 0)
            self._on_more_room()

    def leave(self, job: Job) -> None:
        completed = job.buffer.ending and job.buffer.ending[0] == "completed"
        generated = job.generated if completed else None
        self.conversations.leave(self.jobs.pop(job), job.claim, generated)
        self._recent.use(job.claim.prefix, job.own_tokens)
        self._charge(job)
        self._tenants[job.claim.tenant] -= 1
        if not self._tenants[job.claim.tenant]:
            del self._tenants[job.claim.tenant]
        self._started -= job.started
        self.wide.discard(job)
        if job is self.suspect:
            self.suspect = None
        self._count(job, -job.sequences, 0 if job.started else -job.claim.tokens)
        self._someone_left.set()
        self._on_more_room()

    def _charge(self, job: Job) -> None:
        self._claimer.charges[job.claim.priority][job.claim.tenant] += job.own_tokens - job.charged
        job.charged = job.own_tokens

    def _count(self, job: Job, sequences: int, tokens: int) -> None:
        """A job with more sequences than there are slots leaves the margin to others."""
        load = self._loads[job.claim.priority]
        most = most_at_once(self._info, bool(job.claim.progress))
        load.slots += min(job.sequences + sequences, most) - min(job.sequences, most)
        load.unstarted_tokens += tokens
        job.sequences += sequences
