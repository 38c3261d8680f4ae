"""Shrinks the outputs that ended jobs left unfolded: large ones, and those ended from outside."""

import asyncio

from tokenq_schemas.errors import TokenqError
from tokenq_store.redis import outputs
from tokenq_store.redis.connection import AsyncStore
from tokenq_worker.logs import log, without_text


async def run(store: AsyncStore, tick: float) -> None:
    while True:
        try:
            if await store.run(outputs.fold_next(), 0):
                continue
        except TokenqError:
            pass  # the heartbeat reports outages
        except Exception as error:  # anyone can write to Redis
            log.error("cannot fold a job's output", **without_text(error))
        await asyncio.sleep(tick)
