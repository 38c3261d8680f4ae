"""Makes room for an interactive job by handing back less urgent ones, with their tokens kept."""

import asyncio
from collections.abc import Iterable

from tokenq_worker.engines.protocol import Engine
from tokenq_worker.jobs.job import Job
from tokenq_worker.scheduling.admission import Admission

_PAUSE = 0.02
"""Lets the job reach the engine's own queue first, so that the freed place goes to it. A fast
engine also frees one by itself in this time."""
_SECONDS_PER_TOKEN = 1e-6
"""To tokenize a prompt. Nothing gives way for one that then turns out to be too long."""
_ROUNDS = 4
_SPARE_TOKENS = 128  # a cache block for the output to begin in


async def make_room(job: Job, admission: Admission, engine: Engine) -> None:
    """Sizes are estimates, so look again after each round until the job has started."""
    steps_for_prompt = job.claim.tokens // engine.info.step_tokens + 2
    await asyncio.sleep(_PAUSE + job.claim.tokens * _SECONDS_PER_TOKEN)
    for _ in range(_ROUNDS):
        if job.started or job.task.done():
            return
        slots = min(job.sequences, admission.sequences - engine.info.slots)
        tokens = 0
        if engine.info.cache_tokens:
            tokens = job.claim.tokens + _SPARE_TOKENS - engine.free_cache_tokens()
        for victim in _victims(admission.jobs, slots, tokens):
            victim.hand_back("preempted")
        next_look = engine.steps() + steps_for_prompt
        while engine.steps() < next_look and not (job.started or job.task.done()):
            await asyncio.sleep(_PAUSE)


def _can_give_way(job: Job) -> bool:
    """One that has moved before must have something to keep, or a search would never end."""
    would_lose_its_work_again = job.buffer.earlier and job.started and not job.advanced
    return not (job.urgent or job.buffer.ending or would_lose_its_work_again)


def _victims(jobs: Iterable[Job], slots: int, tokens: int) -> list[Job]:
    if slots <= 0 and tokens <= 0:
        return []
    candidates = [job for job in jobs if _can_give_way(job)]
    # One that has not started may hold nothing yet. Of the others, the smallest loses least.
    candidates.sort(
        key=lambda job: (
            not job.started,
            job.claim.priority != "batch",
            not job.advanced,
            job.own_tokens if tokens <= 0 else -job.own_tokens,
        )
    )
    chosen = []
    for job in candidates:
        if slots <= 0 and tokens <= 0:
            break
        chosen.append(job)
        slots -= job.sequences
        tokens -= job.own_tokens or job.claim.tokens
    return chosen
