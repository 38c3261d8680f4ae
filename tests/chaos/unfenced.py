"""The scripted engine, in a worker whose scripts accept any fence."""

from tokenq_store.redis import scripts
from tokenq_worker.engines import fake

FENCE_CHECK = "job[1] == fence"


async def load(model, flags):
    read = scripts._read
    assert FENCE_CHECK in read("write")
    scripts._read = lambda name: read(name).replace(FENCE_CHECK, "true")
    scripts.script.cache_clear()
    return await fake.load(model, flags)
