"""The scripted engine with a PUBLISH for each token. It runs in a process of its own."""

import asyncio
import time

import uvloop
from pydantic_core import to_json
from redis import Redis

from tokenq_schemas.requests import parse_request
from tokenq_worker.engines import fake


def run(flags, requests, redis_url=None):
    """Returns the tokens and the CPU microseconds. With no Redis, those of the engine alone."""
    return uvloop.run(_run(flags, requests, redis_url and Redis.from_url(redis_url)))


async def _run(flags, requests, redis):
    engine = await fake.load("scripted", ["--fill", *flags])

    async def stream(job_id, request):
        tokens = 0
        async for step in engine.generate(job_id, parse_request(request), {}):
            tokens += len(step.token_ids)
            if redis:  # blocking, which costs less CPU than redis-py's asyncio client
                redis.publish(job_id, to_json({"text": step.text, "token_ids": step.token_ids}))
        return tokens

    before = time.process_time()
    counts = await asyncio.gather(*(stream(f"job-{i}", one) for i, one in enumerate(requests)))
    cpu_us = (time.process_time() - before) * 1e6
    await engine.close()
    return sum(counts), cpu_us
