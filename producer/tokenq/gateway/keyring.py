"""Tells whose a key or a read token is. Whatever it cannot tell, it refuses."""

import asyncio
import math
import time
from contextlib import suppress

import jwt

from tokenq.async_client import AsyncClient
from tokenq.gateway.errors import ApiError
from tokenq.gateway.remembered import Remembered, in_database
from tokenq.gateway.settings import GatewaySettings
from tokenq.gateway.tenants import ANYONE, Tenant
from tokenq_schemas.errors import TokenqError
from tokenq_store.redis import archive, tenants
from tokenq_store.redis.tenant_records import (
    CONFIGURED,
    KEY_START,
    StoredKey,
    TenantRecord,
    digest_of,
)
from tokenq_store.redis.tenants import TRUSTED_FOR, Found

_MOST_LOOKUPS_KEPT = 4096


class Keyring:
    def __init__(self, client: AsyncClient, settings: GatewaySettings) -> None:
        self._client, self._settings = client, settings
        self._remembered = Remembered(settings)
        # By their hash, so that the time taken says nothing about them.
        self._configured = {digest_of(key): Tenant.of(key) for key in settings.api_keys}
        self._first = {one.name or "": _first_record(one) for one in self._configured.values()}
        """Their tenants as they begin, each with that key alone."""
        self._latest = self._first.copy()
        self._unregistered = set(self._first)
        self._required = True if self._configured else settings.require_keys
        """None leaves it to whether the fleet has given out a key."""
        self._was_unkeyed = self._has_read_database = False
        self._has_followed = False
        """It has been watching since Redis was in line with the archive, so it knows of all the
        ends of keys that Redis may have lost since.
        """
        self._archive_id = ""
        self._lookups: dict[tuple[str, str], tuple[float, asyncio.Task[Found]]] = {}

    async def watch(self) -> None:
        """Looks out for the ends of keys and for the fleet's first key, which Redis might lose
        before any request came. Also registers the configured keys' tenants.
        """
        since = 0
        while True:
            with suppress(TokenqError):
                ends, since, is_in_line = await self._client.run(tenants.news(since))
                self._remembered.note_ends(ends)
                self._has_followed |= is_in_line
                await self._remind()
                await self.is_open()
                for name in list(self._unregistered):
                    await self._named(name)
            await asyncio.sleep(TRUSTED_FOR / 2)

    async def is_open(self) -> bool:
        """Whether a caller needs no key."""
        if self._required is not None:
            return not self._required
        if not self._remembered.is_keyed:
            found = await self._look("")
            if found.is_unsure and not self._was_unkeyed:
                found = await self._client.run(tenants.find(""))
            self._was_unkeyed = True
            if found.is_keyed:
                self._remembered.note_keyed()
        return not self._remembered.is_keyed

    async def holder(self, key: str | None) -> Tenant:
        digest = digest_of(key or "")
        if configured := self._configured.get(digest):
            record, now = await self._named(configured.name or "")
        elif key and key.startswith(KEY_START):
            record, now = await self._stored(digest, "key")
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
        is_withdrawn = key_id == CONFIGURED and name not in self._first  # from TOKENQ_API_KEYS
        if name and name.isascii() and not is_withdrawn:
            record, now = await self._named(name[:200])
            for held in record.signing_keys(now) if record else []:
                if record and held.id == key_id:
                    return Tenant.registered(record, held)
        raise jwt.InvalidTokenError

    async def _named(self, name: str) -> tuple[TenantRecord | None, float]:
        """A tenant, and the time."""
        if name not in self._first:
            return await self._stored(name, "name")
        found = await self._fresh(name, "name")
        if found.record:
            self._unregistered.discard(name)
            self._learn(found.record)
            return await self._heeded(found), found.now
        if not (self._has_followed or self._has_read_database):  # Redis may have been wiped
            for stored in await asyncio.to_thread(in_database, self._settings, self._first):
                self._learn(stored)
            self._has_read_database = True
        keys = self._first[name].heeding(self._remembered.ends).keys  # others may have ended
        record = self._latest[name].model_copy(update={"keys": keys, "removed": not keys})
        with suppress(TokenqError):  # such as a full disk, which reading does not mind
            if not found.is_unsure:
                await self._remind()  # so that a wiped Redis waits for the archive's record
                await self._client.run(tenants.correct(found, record))
        return record, found.now

    async def _stored(self, value: str, by: str) -> tuple[TenantRecord | None, float]:
        found = await self._fresh(value, by)
        if found.is_unsure:
            found = await self._client.run(tenants.find(value, by))
        return await self._heeded(found), found.now

    def _learn(self, record: TenantRecord) -> None:
        """Of a configured key's tenant."""
        if record is not self._latest[record.name]:
            self._latest[record.name] = record
            self._remembered.note_ends(self._first[record.name].ended_in(record))

    async def _heeded(self, found: Found) -> TenantRecord | None:
        """If Redis has lost the end of a key, it is told again, for the sake of other gateways."""
        record = found.record and found.record.heeding(self._remembered.ends)
        if record and record is not found.record:
            with suppress(TokenqError):
                await self._client.run(tenants.correct(found, record))
        return record

    async def _remind(self) -> None:
        self._archive_id = await self._client.run(archive.remind(self._archive_id))

    async def _fresh(self, value: str, by: str) -> Found:
        found = await self._look(value, by)
        if found.is_stale and not self._has_followed:
            return await self._client.run(tenants.find(value, by, fresh=True))
        return found

    async def _look(self, value: str, by: str = "name") -> Found:
        """Requests at about the same time share one call to Redis."""
        now = time.monotonic()
        until, lookup = self._lookups.get((by, value), (-math.inf, None))
        if lookup is None or now >= until:
            if len(self._lookups) >= _MOST_LOOKUPS_KEPT:
                self._lookups.clear()
            lookup = asyncio.create_task(self._client.run(tenants.look(value, by)))
            lookup.add_done_callback(lambda done: done.cancelled() or done.exception())
            self._lookups[by, value] = now + TRUSTED_FOR, lookup
        return lookup.result() if lookup.done() else await asyncio.shield(lookup)


def _first_record(tenant: Tenant) -> TenantRecord:
    key = StoredKey(id=CONFIGURED, created_at=time.time())
    return TenantRecord(name=tenant.name or "", secret=tenant.secret.hex(), keys=[key])
