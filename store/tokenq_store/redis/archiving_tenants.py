"""The archiver's side of Redis, for tenants and their usage."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pydantic_core import to_json

from tokenq_store.redis.archiving import AT_ONCE
from tokenq_store.redis.scripts import Call, Operation
from tokenq_store.redis.usage import Counts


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
    epoch: str
    counts: list[tuple[int, str, str]]
    to_erase: tuple[str, int] | None
    """A tenant, and the time up to which its data goes."""

    @property
    def usage(self) -> list[Counts]:
        return [Counts.of(day, field, self.epoch, counts) for day, field, counts in self.counts]

    @property
    def has_more(self) -> bool:
        return bool(self.to_erase) or AT_ONCE in (len(self.tenants), len(self.counts))


def take() -> Operation[Changes]:
    """Call it with the database's lock."""
    changed, keyed, epoch, counts, to_erase = yield Call("tenants_take", AT_ONCE)
    rows = [TenantRow(digest, int(at), bool(keyed), one or None) for digest, at, one in changed]
    erasing = (to_erase[0], int(float(to_erase[1]))) if to_erase else None
    return Changes(rows, epoch, counts, erasing)


def release(changes: Changes, is_erased: bool) -> Operation[None]:
    """Call it once they are committed."""
    if changes.tenants or changes.counts or is_erased:
        versions = [(row.digest, str(row.version)) for row in changes.tenants]
        lists = versions, changes.counts, [changes.to_erase] if is_erased else []
        yield Call("tenants_release", changes.epoch, *map(to_json, lists))


class Restoring(NamedTuple):
    epoch: str
    today: int
    first_of_month: int


def begin_restoring(archive_id: str) -> Operation[Restoring | None]:
    """None if that is not the fleet's archive, or another archiver has been first."""
    reply = yield Call("tenants_restore", "begin", archive_id)
    return Restoring(*reply) if reply else None


def restore_tenants(rows: Sequence[TenantRow]) -> Operation[None]:
    yield Call(
        "tenants_restore", "tenants", to_json([(*row[:3], row.record or "") for row in rows])
    )


def restore_spent(restoring: Restoring, rows: Sequence[tuple[str, int, int]]) -> Operation[None]:
    """`rows` have a tenant, and its tokens of other epochs today and this month."""
    yield Call("tenants_restore", "spent", restoring.today, to_json(rows))


def end_restoring(restoring: Restoring) -> Operation[None]:
    cursor = None
    while cursor != "0":
        cursor = yield Call("tenants_restore", "offer", cursor or 0)
    yield Call("tenants_restore", "end", restoring.epoch)
