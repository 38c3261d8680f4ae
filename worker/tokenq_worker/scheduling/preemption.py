"""Makes room for a job by handing back less urgent ones, with their tokens kept.

Any job gives way to an interactive one. A batch job that could fill half of the slots, and so free
none for a long time, also gives way to a normal one.
"""

import asyncio
from collections.abc import Iterable

from tokenq_worker.engines.protocol import Engine
from tokenq_worker.jobs.job import Job
from tokenq_worker.scheduling.admission import Admission

_PAUSE = 0.02
"""Lets the job reach the engine's own queue first, so that the freed place goes to it. A fast
engine also frees one by itself in this time."""
_SPARE_TOKENS = 128  # a cache block for the output to begin in
_SPARE_STEPS = 3


def may_displace(job: Job, admission: Admission) -> bool:
    return job.urgent or (job.claim.priority == "normal" and bool(_rivals(job, admission)))


async def make_room(job: Job, admission: Admission, engine: Engine) -> None:
    """Sizes are estimates. So where they show room and the job still waits, ever more give way."""
    at_least = 0
    while _waits(job):
        await asyncio.sleep(_PAUSE)
        if not (_waits(job) and engine.has_queued(job.claim.job_id)):
            continue  # nothing gives way for a prompt that turns out to be too long
        if not (rivals := _rivals(job, admission)):
            return
        slots, tokens = min(job.sequences, -admission.free_slots), 0
        if engine.info.cache_tokens:
            tokens = job.claim.tokens + _SPARE_TOKENS - engine.free_cache_tokens()
        for victim in _victims(rivals, slots, tokens, at_least):
            victim.hand_back("preempted")
        ranks = engine.info.ranks  # all the prompts may be on one, while the others step too
        prefill = 2 * admission.unstarted_tokens * ranks // engine.info.step_tokens
        next_look = engine.steps() + (prefill + _SPARE_STEPS) * ranks
        while engine.steps() < next_look and _waits(job):
            await asyncio.sleep(_PAUSE)
        at_least = 2 * at_least or 1


def _waits(job: Job) -> bool:
    return not (job.started or job.task.done())


def _rivals(job: Job, admission: Admission) -> list[Job]:
    """One that came later and has not started is behind it in the engine, and holds nothing."""
    return [
        other
        for other in (admission.jobs if job.urgent else admission.wide)
        if (not other.urgent if job.urgent else other.claim.priority == "batch")
        and (other.started or other.claimed_at < job.claimed_at)
    ]


def _can_give_way(job: Job) -> bool:
    """One that has moved before must have something to keep, or a search would never end."""
    would_lose_its_work_again = job.buffer.earlier and job.started and not job.advanced
    return not (job.buffer.ending or would_lose_its_work_again)


def _victims(jobs: Iterable[Job], slots: int, tokens: int, at_least: int) -> list[Job]:
    if slots <= 0 and tokens <= 0 and not at_least:
        return []
    candidates = [job for job in jobs if _can_give_way(job)]
    # One that has not started may hold nothing yet. Of the others, the smallest loses least.
    candidates.sort(
        key=lambda job: (
            not job.started,
            job.claim.priority != "batch",
            not job.advanced,
            job.own_tokens if slots > 0 and tokens <= 0 else -job.own_tokens,
        )
    )
    chosen: list[Job] = []
    for job in candidates:
        if slots <= 0 and tokens <= 0 and len(chosen) >= at_least:
            break
        chosen.append(job)
        slots -= job.sequences
        tokens -= job.own_tokens or job.claim.tokens
    return chosen
