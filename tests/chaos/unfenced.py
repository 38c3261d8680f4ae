"""The scripted engine, in a worker whose scripts accept any fence."""

from tests.support import scripted_engine
from tokenq_schemas import scripts

FENCE_CHECK = "redis.call('HGET', key('job', id), 'fence') == fence"


async def load(model, flags):
    read = scripts._read
    assert FENCE_CHECK in read("tokenq_schemas", "write")
    scripts._read = lambda package, name: read(package, name).replace(FENCE_CHECK, "true")
    scripts.script.cache_clear()
    return await scripted_engine.load(model, flags)
