"""Hears `AsyncResult.revoke` for tasks that are not jobs yet.

Celery's own control channel is served only once the engine has loaded, and knows only jobs.
"""

import asyncio
from contextlib import suppress

import redis.asyncio
from kombu.utils.functional import maybe_list

from tokenq_schemas.errors import TokenqError
from tokenq_store.redis.scripts import Call
from tokenq_worker.celery.plain.messages import Frame
from tokenq_worker.celery.plain.waiting import still_wanted
from tokenq_worker.service import Service

_HEALTH_CHECK_SECONDS = 5
_IDS_PER_CALL = 500


async def hear_revokes(service: Service) -> None:
    pool = service.store.address.async_pool(health_check_interval=_HEALTH_CHECK_SECONDS)
    async with redis.asyncio.Redis.from_pool(pool) as own:
        while still_wanted():
            with suppress(TokenqError, redis.RedisError):
                await _listen(service, own)
            await asyncio.sleep(service.settings.tick)


async def _listen(service: Service, own: redis.asyncio.Redis) -> None:
    async with own.pubsub(ignore_subscribe_messages=True) as broadcasts:
        await broadcasts.subscribe(f"/{service.store.address.db}.celery.pidbox")
        while still_wanted():
            broadcast = await broadcasts.get_message(timeout=_HEALTH_CHECK_SECONDS)
            ids = _revoked_ids(broadcast["data"], service.settings.name) if broadcast else []
            for start in range(0, len(ids), _IDS_PER_CALL):
                some = ids[start : start + _IDS_PER_CALL]
                await service.store.run(Call("revoke_tasks", *some))


def _revoked_ids(raw: str, worker: str) -> list[bytes]:
    with suppress(TokenqError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
        command = Frame.model_validate_json(raw).payload()
        for_us = worker in (command.get("destination") or [worker])
        if for_us and command["method"] in ("revoke", "terminate"):
            return [one.encode() for one in maybe_list(command["arguments"]["task_id"])]
    return []
