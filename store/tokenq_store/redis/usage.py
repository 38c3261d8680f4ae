"""Reads usage: from the archive if the fleet has one, and else from Redis. See usage.lua."""

import time
from collections.abc import Iterable
from operator import add
from typing import NamedTuple, Self

from pydantic_core import from_json, to_json

from tokenq_schemas.errors import ArchiveUnavailable
from tokenq_schemas.usage import COUNTED, UsageFilter, UsageRow, day_at
from tokenq_store.redis import archive
from tokenq_store.redis.scripts import Call, Operation, Pause

Place = tuple[int, str, str]
"""A day, a tenant or '', and a model."""
Counts = tuple[int, ...]
"""Those of COUNTED."""


class Entry(NamedTuple):
    field: str
    stamp: int
    since: int
    place: Place
    counts: Counts

    @classmethod
    def of(cls, day: int, field: str, entry: str) -> Self:
        tenant, _, model = field.split(" ", 2)
        stamp, since, _, *counts = map(int, entry.split())
        # PostgreSQL takes no NUL in text, and no long value in an index.
        place = day, tenant, model.replace("\0", "\\0")[:512]
        return cls(field, stamp, since, place, tuple(counts))


def summed(rows: Iterable[tuple[Place, Counts]]) -> dict[Place, Counts]:
    sums: dict[Place, Counts] = {}
    for place, counts in rows:
        sums[place] = tuple(map(add, sums[place], counts)) if place in sums else counts
    return sums


def read(wanted: UsageFilter) -> Operation[list[UsageRow]]:
    in_redis = yield from _from_redis(wanted)
    stored = yield from _from_archive(wanted)
    if in_redis and stored is not None:  # the first archiver has come meanwhile
        return (yield from read(wanted))
    sums = stored or summed((entry.place, entry.counts) for entry in in_redis.values())
    return [
        UsageRow(
            day=day_at(day),
            tenant=tenant or None,
            model=model,
            **dict(zip(COUNTED, counts, strict=True)),
        )
        for (day, tenant, model), counts in sorted(sums.items())
        if wanted.model in (None, model)
    ]


def _from_redis(wanted: UsageFilter) -> Operation[dict[str, Entry]]:
    """With an archive it returns none, but waits until that has all that were there at first."""
    (day, last), cursor = wanted.days, "0"
    found: dict[str, Entry] = {}
    began, asked_at = time.monotonic(), None
    while reply := (yield Call("usage_read", day, last, cursor, wanted.tenant or "")):
        next_day, next_cursor, flat, now, has_archive = reply
        entries = [Entry.of(next_day, *pair) for pair in zip(flat[::2], flat[1::2], strict=True)]
        asked_at = asked_at or now
        if not has_archive:
            found |= {entry.field: entry for entry in entries}
        elif any(entry.since <= asked_at for entry in entries):
            yield from _wait_for_archiver(began)
            continue
        day, cursor = next_day + (next_cursor == "0"), next_cursor
    return found


def _wait_for_archiver(began: float) -> Operation[None]:
    if state := (yield from archive.backlog()):
        error = ArchiveUnavailable(f"usage is on its way to the archive, but {state.hindrance}")
        yield from archive.backlog(pause=Pause(began, error, is_outage=not state.is_working))


def _from_archive(wanted: UsageFilter) -> Operation[dict[Place, Counts] | None]:
    """None if the fleet has none."""
    found: dict[Place, Counts] = {}
    after = None
    while answer := (yield from archive.ask("usage", to_json([wanted, after]).decode())):
        page = from_json(answer)
        found |= {(day, tenant, model): counts for day, tenant, model, *counts in page["rows"]}
        if not (after := page["cursor"]):
            return found
    return None
