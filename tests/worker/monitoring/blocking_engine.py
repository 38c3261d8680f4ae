"""The scripted engine, but the prompt `block:FILE` holds the event loop until that file exists."""

from pathlib import Path

from harness.processes import wait_until
from tokenq_worker.engines import fake


async def load(model, flags):
    engine = await fake.load(model, flags)
    generate = engine.generate

    def blocking(job_id, request, *rest):
        wait_until(Path(request.prompt.removeprefix("block:")).exists)
        return generate(job_id, request, *rest)

    engine.generate = blocking
    return engine
