"""Notices an engine that has died or stopped making progress."""

import asyncio
from typing import Literal

from tokenq_worker.runner import Runner


async def until_failure(runner: Runner) -> Literal["dead", "hung"]:
    engine, settings = runner.engine, runner.settings
    last = None
    # Counted in ticks, not read off a clock, so that a frozen worker does not blame its engine.
    stalled = 0.0
    while engine.alive():
        await asyncio.sleep(settings.tick)
        progress = engine.steps(), runner.tally.tokens
        stalled = stalled + settings.tick if progress == last and runner.admission.jobs else 0
        if stalled >= settings.hang_timeout:
            return "hung"
        last = progress
    return "dead"
