"""Registers tenants, and makes and ends their keys. See registry.lua."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from tokenq_schemas.errors import ArchiveUnavailable, InvalidRequest, UnknownTenant
from tokenq_schemas.ids import is_configured
from tokenq_schemas.tenants import TenantInfo, TenantOptions, TenantSettings
from tokenq_store.redis import archive
from tokenq_store.redis.scripts import Call, Operation, Pause
from tokenq_store.redis.tenant_records import Ends, TenantRecord, new_key

TRUSTED_FOR = 0.25
"""Seconds for which a gateway goes by what it has read. A change waits that out."""
_NOT_RESTORED = (
    "Redis has restarted or been wiped, and no archiver has put its tenants back: start one with"
    " `tokenq archiver`"
)


class Found(NamedTuple):
    record: TenantRecord | None
    is_unsure: bool
    """There is no record, but the archive may have one that a wiped Redis has yet to get back."""
    is_stale: bool
    """The archive may have changes that Redis has lost."""
    is_keyed: bool
    """The fleet has given out a key at some time."""
    now: float
    stored: str


def look(value: str, by: str = "name", pause: Pause | None = None) -> Operation[Found]:
    """`by` may also be `key`, for the digest of one."""
    stored, *flags, now = yield Call("tenant_read", by, value, pause=pause)
    record = TenantRecord.model_validate_json(stored) if stored else None
    is_unsure, is_stale, is_keyed = map(bool, flags)
    return Found(record, is_unsure, is_stale, is_keyed, now / 1e6, stored)


def find(value: str, by: str = "name", fresh: bool = False) -> Operation[Found]:
    """The same, but it waits until it is sure or, with `fresh`, also not stale."""
    pause = Pause(time.monotonic(), ArchiveUnavailable(_NOT_RESTORED))
    found = yield from look(value, by)
    while found.is_unsure or (fresh and found.is_stale):
        found = yield from look(value, by, pause)
    return found


class News(NamedTuple):
    ends: Ends
    since: int
    """To ask with next."""
    is_in_line: bool
    """The fleet has an archive, and Redis's tenants are not stale."""


def news(since: int) -> Operation[News]:
    """The keys that have been given an end, in the last month if `since` is 0."""
    ends: Ends = {}
    has_more = True
    while has_more:
        lines, since, has_more, is_in_line = yield Call("tenant_news", since)
        ends |= {mark: float(end) for mark, end in map(str.split, lines)}
    return News(ends, since, bool(is_in_line))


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
    key = new_key() if with_key else ""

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
    key = new_key()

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
        if key_id is not None and key_id not in (known := [key.id for key in record.keys]):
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


def correct(found: Found, record: TenantRecord) -> Operation[None]:
    """For a gateway that knows better than Redis. Any later record in the archive still wins."""
    yield _put(record.name, found, record, "yielding")


def _put(name: str, found: Found, record: TenantRecord | None, yielding: str = "") -> Call:
    after = record.model_dump_json(exclude_none=True) if record else ""
    ends = TenantRecord.model_validate_json(found.stored).ended_in(record) if found.stored else {}
    lines = (f"{mark} {end}" for mark, end in ends.items())
    return Call("tenant_put", name, found.stored, after, yielding, *lines)


def _lasting(found: Found) -> dict[str, Any]:
    """The idempotency keys of a key in TOKENQ_API_KEYS are hashed with its tenant's secret."""
    return found.record.model_dump(include={"secret"}) if found.record else {}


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
        if found.is_stale:
            yield from archive.until_stored()
            found = yield from find(name)
        if (yield _put(name, found, change(found))) == "stored":
            break
    pause = Pause(time.monotonic(), ArchiveUnavailable(), is_outage=False)
    yield from archive.until_stored()
    while closes(found) and time.monotonic() < pause.since + TRUSTED_FOR:
        yield from look("", pause=pause)
    return found
