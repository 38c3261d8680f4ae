"""Notices an engine that has died, or of which any part has stopped making progress."""

import asyncio
from typing import Literal

from tokenq_worker.jobs.runner import Runner


async def until_failure(runner: Runner) -> Literal["dead", "hung"]:
    engine, settings = runner.engine, runner.settings
    # Counted in ticks, not read off a clock, so that a frozen worker does not blame its engine.
    stalled: dict[object, float] = {}
    while engine.alive():
        await asyncio.sleep(settings.tick)
        # Each busy part and how far it has come. A part that moves on makes a new entry.
        positions: list[object] = [*engine.busy_ranks().items()]
        if runner.admission.jobs:
            positions.append(("all", engine.steps(), runner.tally.tokens))
        stalled = {at: stalled.get(at, -settings.tick) + settings.tick for at in positions}
        if max(stalled.values(), default=0) >= settings.hang_timeout:
            return "hung"
    return "dead"
