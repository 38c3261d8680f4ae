"""The scripted engine, but the prompt `block:FILE` holds the event loop until that file exists."""

from pathlib import Path

from tests.support import scripted_engine
from tests.support.processes import wait_until


async def load(model, flags):
    engine = await scripted_engine.load(model, flags)
    generate = engine.generate

    def blocking(job_id, request, sent):
        wait_until(Path(request.prompt.removeprefix("block:")).exists)
        return generate(job_id, request, sent)

    engine.generate = blocking
    return engine
