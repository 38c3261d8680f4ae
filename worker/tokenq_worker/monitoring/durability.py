"""Warns of Redis settings under which jobs can be lost."""

import asyncio

from tokenq_schemas.errors import TokenqError
from tokenq_store.redis import workers
from tokenq_store.redis.connection import AsyncStore
from tokenq_worker.logs import log

_SECONDS_BETWEEN_LOOKS = 30


async def watch(store: AsyncStore) -> None:
    """Says each risk once, when it appears. Settings change, and so does the master."""
    known: list[str] = []
    while True:
        try:
            info = await store.run(workers.server_info())
        except TokenqError:
            pass  # an ACL may forbid INFO, and the heartbeat reports outages
        else:
            found = _risks(info)
            for risk in found:
                if risk not in known:
                    log.warning(risk)
            known = found
        await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)


def _risks(info: dict[str, str]) -> list[str]:
    risks = []
    policy = info.get("maxmemory_policy", "noeviction")
    if policy != "noeviction" and info.get("maxmemory") != "0":
        victims = "waiting and running jobs" if policy.startswith("allkeys") else "results"
        risks.append(
            f"Redis's maxmemory-policy is {policy}, so it drops {victims} when it is full: set it"
            " to noeviction"
        )
    if info.get("aof_enabled") == "0":
        risks.append("Redis has no append-only file, so a crash loses jobs: set appendonly to yes")
    return risks
