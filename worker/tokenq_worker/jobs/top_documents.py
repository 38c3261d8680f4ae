"""Keeps the best documents of a rerank job."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from tokenq_worker.engines.protocol import Step


async def top_documents(
    steps: AsyncGenerator[Step, None], count: int, are_sent: bool
) -> AsyncGenerator[Step, None]:
    """They come with no wait between them, so a job that moves has sent all of them or none."""
    if are_sent:
        return
    scored = []
    async with aclosing(steps):
        async for step in steps:
            if step.extras:
                scored.append((-step.extras["score"], step.index, replace(step, prompt=None)))
            yield Step(step.index, "", [], prompt=step.prompt)
    for _, _, step in sorted(scored)[:count]:
        yield step
