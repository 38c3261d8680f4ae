"""Reads usage: the latest from Redis, and the rest from the archive. See usage.lua."""

from collections import defaultdict
from typing import NamedTuple, Self

from pydantic_core import from_json, to_json

from tokenq_schemas.usage import COUNTED, UsageFilter, UsageRow, day_at
from tokenq_store.redis import archive
from tokenq_store.redis.scripts import Call, Operation


class Counts(NamedTuple):
    """A row of the database's table."""

    day: int
    tenant: str
    model: str
    epoch: str
    jobs: int
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int

    @classmethod
    def of(cls, day: int, field: str, epoch: str, counts: str) -> Self:
        tenant, _, model = field.partition(" ")
        # PostgreSQL takes no NUL in text, and no long value in an index.
        return cls(day, tenant, model.replace("\0", "\\0")[:512], epoch, *map(int, counts.split()))

    @property
    def place(self) -> tuple[int, str, str, str]:
        return self.day, self.tenant, self.model, self.epoch


def read(wanted: UsageFilter) -> Operation[list[UsageRow]]:
    """Looks in the order in which counts move, so that none is missed while it does."""
    found = [*(yield from _from_redis(wanted)), *(yield from _from_archive(wanted))]
    latest = {counts.place: counts for counts in sorted(found)}
    epochs = defaultdict(list)
    for counts in latest.values():
        if wanted.model in (None, counts.model):
            epochs[counts.day, counts.tenant, counts.model].append(counts[-len(COUNTED) :])
    return [
        UsageRow(
            day=day_at(day),
            tenant=tenant or None,
            model=model,
            **dict(zip(COUNTED, map(sum, zip(*each, strict=True)), strict=True)),
        )
        for (day, tenant, model), each in epochs.items()
    ]


def _from_redis(wanted: UsageFilter) -> Operation[list[Counts]]:
    (day, last), cursor = wanted.days, "0"
    found: list[Counts] = []
    while reply := (yield Call("usage_read", day, last, cursor, wanted.tenant or "")):
        day, epoch, cursor, flat = reply
        pairs = zip(flat[::2], flat[1::2], strict=True)
        found += (Counts.of(day, field, epoch, counts) for field, counts in pairs)
        day += cursor == "0"
    return found


def _from_archive(wanted: UsageFilter) -> Operation[list[Counts]]:
    found: list[Counts] = []
    after = None
    while answer := (yield from archive.ask("usage", to_json([wanted, after]).decode())):
        page = from_json(answer)
        found += (Counts(*row) for row in page["rows"])
        if not (after := page["cursor"]):
            break
    return found
