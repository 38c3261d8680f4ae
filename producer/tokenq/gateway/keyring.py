"""Tells whose a key or a read token is. Whatever it cannot tell, it refuses."""

import asyncio
import math
import time
from contextlib import suppress

import jwt

from tokenq.async_client import AsyncClient
from tokenq.gateway.errors import ApiError
from tokenq.gateway.settings import GatewaySettings
from tokenq.gateway.tenants import ANYONE, Tenant
from tokenq_schemas.errors import TokenqError
from tokenq_store.redis import tenants
from tokenq_store.redis.address import Address
from tokenq_store.redis.tenants import (
    CONFIGURED,
    KEY_START,
    TRUSTED_FOR,
    Found,
    StoredKey,
    TenantRecord,
    digest_of,
)

_MOST_LOOKUPS_KEPT = 4096


class Keyring:
    def __init__(self, client: AsyncClient, settings: GatewaySettings) -> None:
        self._client = client
        # By their hash, so that the time taken says nothing about them.
        self._configured = {digest_of(key): Tenant.of(key) for key in settings.api_keys}
        self._records = {one.name: _first_record(one) for one in self._configured.values()}
        """The latest of their tenants, which outlast a wipe."""
        self._required = True if self._configured else settings.require_keys
        """None until the fleet is seen to have given out a key."""
        fleet = f"{Address.parse(settings.redis_url).label} {settings.prefix}"
        self._mark = settings.data_dir.expanduser() / f"needs-keys-{digest_of(fleet)[:16]}"
        """A file that says so to the next gateway here, which may find Redis wiped."""
        if self._required is None and self._mark.exists():
            self._required = True
        self._was_unkeyed = False
        self._lookups: dict[tuple[str, str], tuple[float, asyncio.Task[Found]]] = {}

    async def watch(self) -> None:
        """Registers the configured keys' tenants. Then looks out for the fleet's first key, which
        a wipe might remove before any request came.
        """
        with suppress(TokenqError):
            for name in self._records:
                await self._named(name or "")
        while self._required is None:
            with suppress(TokenqError):
                await self.is_open()
            await asyncio.sleep(TRUSTED_FOR)

    async def is_open(self) -> bool:
        """Whether a caller needs no key."""
        if self._required is None:
            found = await self._look("", wait=not self._was_unkeyed)
            self._was_unkeyed = True
            if found.is_keyed:
                self._required = True
                with suppress(OSError):
                    self._mark.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                    self._mark.touch()
        return not self._required

    async def holder(self, key: str | None) -> Tenant:
        digest = digest_of(key or "")
        if configured := self._configured.get(digest):
            record, now = await self._named(configured.name or "")
        elif key and key.startswith(KEY_START):
            record, _, _, now, _ = await self._look(digest, "key")
        elif await self.is_open():
            return ANYONE
        else:
            record = None
        if record:
            for held in record.working_keys(now):
                if held.digest == (None if configured else digest):
                    return Tenant.registered(record, held)
        missing = "send an API key: `Authorization: Bearer KEY`, or `x-api-key: KEY`"
        message = "the API key is wrong" if key else missing
        raise ApiError(401, "invalid_api_key", message)

    async def issuer(self, token: str, job_id: str) -> Tenant:
        """The tenant that made this token for this job."""
        try:
            name = jwt.get_unverified_header(token)["kid"].removesuffix(".")
            key_id = jwt.decode(token, options={"verify_signature": False}).get("key", CONFIGURED)
            tenant = await self._signer(name, key_id)
            secret, subject = tenant.signing_secret, tenant.outer_id(job_id)
            jwt.decode(token, secret, ["HS256"], {"require": ["exp", "sub"]}, subject=subject)
        except jwt.ExpiredSignatureError:
            raise ApiError(401, "token_expired", "the token has expired: get a new one") from None
        except (jwt.InvalidTokenError, KeyError):
            raise ApiError(401, "invalid_token", "the token is not one for this job") from None
        return tenant

    async def _signer(self, name: str, key_id: object) -> Tenant:
        if not name and await self.is_open():
            return ANYONE
        is_withdrawn = key_id == CONFIGURED and name not in self._records  # from TOKENQ_API_KEYS
        if name and name.isascii() and not is_withdrawn:
            record, now = await self._named(name[:200])
            for held in record.signing_keys(now) if record else []:
                if record and held.id == key_id:
                    return Tenant.registered(record, held)
        raise jwt.InvalidTokenError

    async def _named(self, name: str) -> tuple[TenantRecord | None, float]:
        """A tenant, and the time."""
        if name not in self._records:
            found = await self._look(name)
            return found.record, found.now
        found = await self._look(name, wait=False)
        if found.record:
            self._records[name] = found.record
        elif not found.is_unsure:
            with suppress(TokenqError):  # such as a full disk, which reading does not mind
                await self._client.run(tenants.enrol(self._records[name]))
        return self._records[name], found.now

    async def _look(self, value: str, by: str = "name", wait: bool = True) -> Found:
        """Requests at about the same time share one call to Redis."""
        now = time.monotonic()
        until, lookup = self._lookups.get((by, value), (-math.inf, None))
        if lookup is None or now >= until:
            if len(self._lookups) >= _MOST_LOOKUPS_KEPT:
                self._lookups.clear()
            lookup = asyncio.create_task(self._client.run(tenants.look(value, by)))
            lookup.add_done_callback(lambda done: done.cancelled() or done.exception())
            self._lookups[by, value] = now + TRUSTED_FOR, lookup
        found = lookup.result() if lookup.done() else await asyncio.shield(lookup)
        if found.is_unsure and wait:
            return await self._client.run(tenants.find(value, by))
        return found


def _first_record(tenant: Tenant) -> TenantRecord:
    key = StoredKey(id=CONFIGURED, created_at=time.time())
    return TenantRecord(name=tenant.name or "", secret=tenant.secret.hex(), keys=[key])
