"""Adds to the fleet's last hour, once in each step. A token costs it nothing."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

from tokenq_schemas.errors import TokenqError
from tokenq_store.redis import archive, memory, models, stats
from tokenq_store.redis.connection import AsyncStore
from tokenq_store.redis.keys import STATS_SECONDS
from tokenq_store.redis.stats import Kind, Rows

if TYPE_CHECKING:
    from tokenq_worker.jobs.job import Job


class Work:
    """What one worker has done for each tenant since it last said so."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._rows: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._counted: dict[Job, tuple[int, int, int, bool]] = {}

    def count_last(self, job: "Job") -> None:
        self._count(job)
        del self._counted[job]

    def take(self, running: Iterable["Job"]) -> dict[Kind, Rows]:
        for job in running:
            self._count(job)
        rows, self._rows = {name: +row for name, row in self._rows.items()}, defaultdict(Counter)
        total = stats.merge(rows.values())
        return {"tenant": rows, "model": {self._model: total}} if total else {}

    def _count(self, job: "Job") -> None:
        row = self._rows[job.claim.tenant]
        tokens, prompt, cached, was_timed = self._counted.get(job, (0, 0, 0, False))
        row["tokens"] += job.generated - tokens
        if job.first_token is not None:  # else an earlier attempt has counted its prompts, or none
            prompts = job.buffer.progress.prompts.values()
            before = prompt, cached
            prompt, cached = sum(one[0] for one in prompts), sum(one[1] for one in prompts)
            row["prompt"] += prompt - before[0]
            row["cached"] += cached - before[1]
            row[stats.first_token_figure(job.first_token)] += not was_timed
        self._counted[job] = job.generated, prompt, cached, job.first_token is not None


class Recorder:
    """Of all that run, the first in each step also notes the queues and the storage."""

    def __init__(self, store: AsyncStore, take: Callable[[], Mapping[Kind, Rows]] = dict) -> None:
        self._store, self._take = store, take
        self._since = time.monotonic()

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(await self.record())

    async def record(self) -> float:
        """Returns the seconds until the next step. What Redis does not take is dropped."""
        now = time.monotonic()
        try:
            added = await self._store.run(stats.add(self._take(), now - self._since), 0)
            self._since = now
            if added.is_first:
                await self._sample(added.step)
        except TokenqError:
            return STATS_SECONDS
        return added.seconds_to_next - (time.monotonic() - now) + 0.01

    async def _sample(self, step: int) -> None:
        run, storage = self._store.run, dict[str, float]()
        rows = await run(stats.queues(await run(models.overview(), 0)), 0)
        if status := await run(archive.status(), 0):
            storage["lag"] = status.lag
        with suppress(TokenqError):  # an ACL may forbid it
            usage = await run(memory.usage(), 0)
            storage |= {"memory": usage.used, "limit": usage.limit or 0}
        await run(stats.add({**rows, "storage": {"": storage}}, step=step), 0)
