"""The scripted engine, in a worker whose scripts accept any fence."""

from tests.support import scripted_engine
from tokenq_store.redis import scripts

FENCE_CHECK = "redis.call('HGET', key('job', id), 'fence') == fence"


async def load(model, flags):
    read = scripts._read
    assert FENCE_CHECK in read("write")
    scripts._read = lambda name: read(name).replace(FENCE_CHECK, "true")
    scripts.script.cache_clear()
    return await scripted_engine.load(model, flags)
