"""Registers tenants, and makes and ends their keys. See registry.lua."""

import time
from collections.abc import Callable
from hashlib import sha256
from secrets import token_hex
from typing import Any, NamedTuple

from pydantic import Field

from tokenq_schemas.errors import ArchiveUnavailable, InvalidRequest, UnknownTenant
from tokenq_schemas.ids import is_configured
from tokenq_schemas.tenants import KeyInfo, TenantInfo, TenantOptions, TenantSettings
from tokenq_store.redis import archive
from tokenq_store.redis.scripts import Call, Operation, Pause

KEY_START = "tq-"
CONFIGURED = "configured"
"""The id of a key in TOKENQ_API_KEYS."""
TRUSTED_FOR = 0.25
"""Seconds for which a gateway goes by what it has read. A change waits that out."""
MAX_TOKEN_LIFETIME = 86400
MAX_KEYS = 100


class StoredKey(KeyInfo):
    digest: str | None = None
    """None for a key in TOKENQ_API_KEYS, which only gateways know."""


class TenantRecord(TenantSettings):
    secret: str = Field(default_factory=lambda: token_hex(32), repr=False)
    """Signs its read tokens, together with the digest of the key that asks for one."""
    keys: list[StoredKey] = Field(default_factory=list)
    """Also those that a rotation has lately ended, whose tokens work until they are revoked."""
    removed: bool = False
    """The record of a key in TOKENQ_API_KEYS has to stay, or the key would work again."""

    def working_keys(self, now: float) -> list[StoredKey]:
        return [key for key in self.keys if key.expires_at is None or key.expires_at > now]

    def signing_keys(self, now: float) -> list[StoredKey]:
        return self.working_keys(now - MAX_TOKEN_LIFETIME)

    def info(self, now: float) -> TenantInfo:
        keys = [key.model_dump() for key in self.working_keys(now)]
        return TenantInfo.model_validate(self.model_dump() | {"keys": keys})

    def add_key(self, key: str, now: float) -> None:
        if len(working := self.working_keys(now)) >= MAX_KEYS:
            raise InvalidRequest(f"a tenant has at most {MAX_KEYS} keys: revoke some")
        ended = [old for old in self.signing_keys(now) if old not in working]
        self.keys = ended[-MAX_KEYS:] + working
        self.keys.append(StoredKey(id=key.split("-")[1], created_at=now, digest=digest_of(key)))


class Found(NamedTuple):
    record: TenantRecord | None
    is_unsure: bool
    """There is no record, but the archive may have one that a wiped Redis has yet to get back."""
    is_keyed: bool
    """The fleet has given out a key at some time."""
    now: float
    stored: str


def digest_of(key: str) -> str:
    """Keys are random and long, so stretching would add nothing."""
    return sha256(key.encode()).hexdigest()


def look(value: str, by: str = "name", pause: Pause | None = None) -> Operation[Found]:
    """`by` may also be `key`, for the digest of one."""
    stored, is_unsure, is_keyed, now = yield Call("tenant_read", by, value, pause=pause)
    record = TenantRecord.model_validate_json(stored) if stored else None
    return Found(record, bool(is_unsure), bool(is_keyed), now / 1e6, stored)


def find(value: str, by: str = "name") -> Operation[Found]:
    """The same, but it waits until it is sure."""
    pause = Pause(time.monotonic(), not_restored())
    found = yield from look(value, by)
    while found.is_unsure:
        found = yield from look(value, by, pause)
    return found


def not_restored() -> ArchiveUnavailable:
    return ArchiveUnavailable(
        "the tenants are in the archive, and no archiver has put them back in Redis: start one with"
        " `tokenq archiver`"
    )


def registered() -> Operation[list[TenantInfo]]:
    now = (yield from find("")).now
    records: dict[str, TenantRecord] = {}
    cursor = None
    while cursor != "0":
        cursor, page = yield Call("tenant_list", cursor or 0)
        records |= {one.name: one for one in map(TenantRecord.model_validate_json, page)}
    return [record.info(now) for _, record in sorted(records.items()) if not record.removed]


def add(name: str, options: TenantOptions, with_key: bool) -> Operation[str]:
    settings = TenantSettings(name=name, **options)
    key = _new_key() if with_key else ""

    def change(found: Found) -> TenantRecord:
        if found.record and not found.record.removed:
            raise InvalidRequest(f"the tenant {name} exists: use `tokenq tenant set` or `rotate`")
        if is_configured(name) and not found.record:
            raise InvalidRequest("name: one of this form is kept for a key in TOKENQ_API_KEYS")
        record = TenantRecord(**settings.model_dump(), **_lasting(found))
        if key:
            record.add_key(key, found.now)
        return record

    yield from _change(name, change, closes=lambda found: with_key and not found.is_keyed)
    return key


def update(name: str, options: TenantOptions) -> Operation[TenantInfo]:
    def change(found: Found) -> TenantRecord:
        return TenantRecord.model_validate(_existing(name, found).model_dump() | given)

    given = TenantSettings(name=name, **options).model_dump(exclude_unset=True)
    found = yield from _change(name, change, closes=lambda _: False)
    return change(found).info(found.now)


def rotate(name: str, overlap: float | None) -> Operation[str]:
    """The other keys work for `overlap` seconds more, or with None for as long as they would."""
    if overlap is not None and not 0 <= overlap <= 3650 * 86400:
        raise InvalidRequest("overlap: give 0 seconds to 10 years")
    key = _new_key()

    def change(found: Found) -> TenantRecord:
        record = _existing(name, found)
        if overlap is not None:
            for old in record.keys:
                old.expires_at = min(found.now + overlap, old.expires_at or float("inf"))
        record.add_key(key, found.now)
        return record

    yield from _change(name, change)
    return key


def revoke(name: str, key_id: str | None) -> Operation[None]:
    """One key or all, with the read tokens that they made."""

    def change(found: Found) -> TenantRecord:
        record = _existing(name, found)
        if key_id and key_id not in (known := [key.id for key in record.keys]):
            raise UnknownTenant(f"{name} has no such key; its ids: {', '.join(known) or 'none'}")
        record.keys = [key for key in record.keys if key_id not in (None, key.id)]
        return record

    yield from _change(name, change)


def remove(name: str, missing_ok: bool = False) -> Operation[None]:
    def change(found: Found) -> TenantRecord | None:
        if not missing_ok:
            _existing(name, found)
        if is_configured(name):
            return TenantRecord(name=name, removed=True, **_lasting(found))
        return None

    TenantSettings(name=name)
    yield from _change(name, change)


def enrol(record: TenantRecord) -> Operation[None]:
    """For a gateway: registers the tenant of a key in TOKENQ_API_KEYS, unless it is.

    Redis may have been wiped, and not know yet that an archive has a later record.
    """
    yield Call("tenant_put", record.name, "", record.model_dump_json(exclude_none=True), "yielding")


def _lasting(found: Found) -> dict[str, Any]:
    """The idempotency keys of a key in TOKENQ_API_KEYS are hashed with its tenant's secret."""
    return found.record.model_dump(include={"secret"}) if found.record else {}


def _new_key() -> str:
    return f"{KEY_START}{token_hex(4)}-{token_hex(24)}"


def _existing(name: str, found: Found) -> TenantRecord:
    if found.record is None or found.record.removed:
        raise UnknownTenant(f"no tenant {name!r:.210} is registered: see `tokenq tenant list`")
    return found.record


def _change(
    name: str,
    change: Callable[[Found], TenantRecord | None],
    closes: Callable[[Found], bool] = lambda _: True,
) -> Operation[Found]:
    """Returns once the database has it, if an archiver works, and no gateway lets in what it
    `closes` out.
    """
    while True:
        found = yield from find(name)
        record = change(found)
        after = record.model_dump_json(exclude_none=True) if record else ""
        if (yield Call("tenant_put", name, found.stored, after)) == "stored":
            break
    pause = Pause(time.monotonic(), ArchiveUnavailable(), is_outage=False)
    yield from archive.until_stored()
    while closes(found) and time.monotonic() < pause.since + TRUSTED_FOR:
        yield from look("", pause=pause)
    return found
