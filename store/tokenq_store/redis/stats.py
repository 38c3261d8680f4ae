"""The fleet's last hour, in steps of ten seconds, by model and by tenant.

A row maps figures to numbers. Of work: `tokens` generated, `prompt` tokens and those `cached`, jobs
`moved` back to the queue (for a model also by reason), and first tokens by how long they took. Of a
queue: `depth` and `oldest`. Of the storage: `memory`, `limit` and the archive's `lag`. Its `weight`
decides whether a row keeps its name.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from secrets import token_hex
from typing import Literal, NamedTuple

from pydantic_core import from_json, to_json

from tokenq_schemas.fleet import ModelStatus
from tokenq_store.redis.keys import OTHERS, STATS_TENANTS
from tokenq_store.redis.scripts import Call, Operation

Kind = Literal["model", "tenant", "storage"]
Row = Mapping[str, float]
Rows = Mapping[str, Row]
"""By name."""

_JOB_WEIGHT = 100
"""Tokens that a waiting job counts as."""
_BUCKETS_PER_DOUBLING = 4
_SHORTEST_WAIT = 0.001


class Added(NamedTuple):
    step: int
    is_first: bool
    """If so, this caller should add the step's queues and storage."""
    seconds_to_next: float


def merge(rows: Iterable[Row]) -> dict[str, float]:
    merged: dict[str, float] = {}
    for row in rows:
        for figure, value in row.items():
            before = merged.get(figure, 0)
            merged[figure] = max(before, value) if figure == "oldest" else before + value
    return merged


def first_token_figure(seconds: float) -> str:
    """The number of a bucket, whose middle is within 10% of the time."""
    doublings = math.log2(max(seconds / _SHORTEST_WAIT, 1))
    return str(round(doublings * _BUCKETS_PER_DOUBLING))


def first_token_seconds(row: Row, quantile: float) -> float | None:
    buckets = sorted((int(figure), count) for figure, count in row.items() if figure.isdigit())
    left = quantile * sum(count for _, count in buckets)
    for bucket, count in buckets:
        if (left := left - count) <= 0:
            return float(_SHORTEST_WAIT * 2 ** (bucket / _BUCKETS_PER_DOUBLING))
    return None


def add(rows: Mapping[Kind, Rows], seconds: float = 0, step: int | None = None) -> Operation[Added]:
    """To the given step, or else to the one in which most of the last `seconds` lie."""
    entries = [(kind, *entry) for kind, named in rows.items() for entry in _weighed(kind, named)]
    where = "" if step is None else step
    step, is_first, wait = yield Call("stats_add", token_hex(6), where, seconds, to_json(entries))
    return Added(step, bool(is_first), wait / 1e6)


def queues(models: Iterable[ModelStatus]) -> Operation[dict[Kind, Rows]]:
    """The rows of the jobs that wait now."""
    found: dict[Kind, defaultdict[str, list[Row]]] = {
        "model": defaultdict(list),
        "tenant": defaultdict(list),
    }
    for model in models:
        for priority, queue in model.queues.items():
            if not queue.depth:
                continue
            found["model"][model.name].append({"depth": queue.depth, "oldest": queue.oldest_age})
            for tenant, depth, age in (yield Call("stats_waiting", model.name, priority)):
                if depth:
                    found["tenant"][tenant].append({"depth": depth, "oldest": age / 1e6})
    return {
        kind: {name: merge(rows) for name, rows in named.items()} for kind, named in found.items()
    }


def read(kind: Kind, count: int, latest: int | None = None) -> Operation[dict[int, Rows]]:
    """So many steps, the oldest first, up to `latest` or else to the last that is whole."""
    steps: dict[int, Rows] = {}
    while len(steps) < count:
        first, page = yield Call("stats_read", kind, latest or "", count - len(steps))
        for step, flat in zip(range(first, 0, -1), page, strict=False):
            steps[step] = dict(zip(flat[::2], map(from_json, flat[1::2]), strict=True))
        latest = first - len(page)
    return dict(reversed(steps.items()))


def _weighed(kind: Kind, rows: Rows) -> list[tuple[str, Row]]:
    """No more tenants than a step keeps, so that a call stays small."""
    weighed = [(name, {**row, "weight": _weight(row)}) for name, row in rows.items()]
    weighed.sort(key=lambda entry: -entry[1]["weight"])
    if kind != "tenant" or len(weighed) <= STATS_TENANTS:
        return list(weighed)
    rest = merge(row for _, row in weighed[STATS_TENANTS:])
    return [*weighed[:STATS_TENANTS], (OTHERS, rest)]


def _weight(row: Row) -> float:
    return row.get("tokens", 0) + row.get("prompt", 0) + _JOB_WEIGHT * row.get("depth", 0)
