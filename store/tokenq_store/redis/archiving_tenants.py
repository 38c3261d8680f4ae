"""The archiver's side of Redis, for tenants and their usage."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pydantic_core import to_json

from tokenq_store.redis.archiving import AT_ONCE, Turn
from tokenq_store.redis.scripts import Call, Operation

Spent = tuple[str, int, int]
"""A tenant, and its tokens in the database on one day and in that day's month."""


class TenantRow(NamedTuple):
    """A row of the database's table."""

    digest: str
    version: int
    keyed: bool
    record: str | None


@dataclass
class Changes:
    """What one transaction has to write."""

    tenants: list[TenantRow]
    to_erase: tuple[str, int] | None
    """A tenant, and the time up to which its data goes."""

    @property
    def has_more(self) -> bool:
        return bool(self.to_erase) or len(self.tenants) == AT_ONCE


def take() -> Operation[Changes]:
    """Call it with the database's lock."""
    changed, keyed, to_erase = yield Call("tenants_take", AT_ONCE)
    rows = [TenantRow(digest, int(at), bool(keyed), one or None) for digest, at, one in changed]
    erasing = (to_erase[0], int(float(to_erase[1]))) if to_erase else None
    return Changes(rows, erasing)


def release(changes: Changes, is_erased: bool) -> Operation[None]:
    """Call it once they are committed."""
    if changes.tenants or is_erased:
        versions = [(row.digest, str(row.version)) for row in changes.tenants]
        erased = [changes.to_erase] if is_erased else []
        yield Call("tenants_release", to_json(versions), to_json(erased))


def release_usage(turn: Turn, spent: Sequence[Spent]) -> Operation[None]:
    """The same. `spent` is that of the entries' tenants."""
    if turn.usage:
        yield Call("usage_release", turn.day, to_json(turn.usage), to_json(spent))


def begin_restoring(archive_id: str) -> Operation[int | None]:
    """Returns today. None if that is not the fleet's archive, or another archiver was first."""
    reply = yield Call("tenants_restore", "begin", archive_id)
    return None if reply == "done" else int(reply)


def restore_tenants(rows: Sequence[TenantRow]) -> Operation[None]:
    yield Call(
        "tenants_restore", "tenants", to_json([(*row[:3], row.record or "") for row in rows])
    )


def restore_spent(today: int, rows: Sequence[Spent]) -> Operation[None]:
    yield Call("tenants_restore", "spent", today, to_json(rows))


def end_restoring() -> Operation[None]:
    cursor = None
    while cursor != "0":
        cursor = yield Call("tenants_restore", "offer", cursor or 0)
    yield Call("tenants_restore", "end")
