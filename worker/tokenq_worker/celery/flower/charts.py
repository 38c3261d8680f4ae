"""Turns the steps of the last hour into the lines of the overview's charts."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tokenq_store.redis.keys import OTHERS, STATS_SECONDS
from tokenq_store.redis.stats import Row, Rows, first_token_seconds, merge

MOST_LINES, _MOST_POINTS = 7, 120

_Figure = Callable[[Sequence[Row]], float | None]
"""Of the rows of some steps in a row."""


def _sum(figure: str, rows: Sequence[Row]) -> float:
    return sum(row.get(figure, 0) for row in rows)


def _most(figure: str, default: float | None = 0) -> _Figure:
    return lambda rows: max((row[figure] for row in rows if figure in row), default=default)


def hit_rate(rows: Sequence[Row]) -> float | None:
    return _sum("cached", rows) / prompt if (prompt := _sum("prompt", rows)) else None


_OF_WORK: dict[str, _Figure] = {
    "tokens": lambda rows: _sum("tokens", rows) / len(rows) / STATS_SECONDS,
    "first_token": lambda rows: first_token_seconds(merge(rows), 0.95),
    "depth": _most("depth"),
    "oldest": _most("oldest"),
    "cache": hit_rate,
    "recoveries": lambda rows: _sum("moved", rows),
}
_OF_STORAGE = {name: _most(name, None) for name in ("memory", "limit", "lag")}


def charts(work: Mapping[int, Rows], storage: Mapping[int, Rows]) -> dict[str, Any]:
    """Each chart has a line for each of `names`, and a `total`. A point is null if unknown."""
    width = -(-len(work) // _MOST_POINTS)
    points: dict[int, list[int]] = {}
    for step in work:  # by the clock, so that a point keeps its value from one look to the next
        recorded = points.setdefault(step // width, [])
        recorded += [step] * bool(work[step] or storage.get(step))

    def line(figure: _Figure, rows: Mapping[int, Row]) -> list[float | None]:
        values = (figure([rows[s] for s in steps]) if steps else None for steps in points.values())
        return [value and round(value, 4) for value in values]

    lines = _by_name(work)
    total = {step: merge(rows[step] for rows in lines.values()) for step in work}
    stored = {step: storage.get(step, {}).get("", {}) for step in work}
    return {
        "times": [(point + 1) * width * STATS_SECONDS for point in points],
        "names": list(lines),
        "work": {
            chart: {
                "lines": [line(figure, rows) for rows in lines.values()],
                "total": line(figure, total),
            }
            for chart, figure in _OF_WORK.items()
        },
        "storage": {chart: line(figure, stored) for chart, figure in _OF_STORAGE.items()},
    }


def _by_name(work: Mapping[int, Rows]) -> dict[str, dict[int, Row]]:
    """The heaviest names, and all the others as one."""
    weights: Counter[str] = Counter()
    for rows in work.values():
        weights.update({name: int(row.get("weight", 0)) for name, row in rows.items()})
    has_others = weights.pop(OTHERS, None) is not None or len(weights) > MOST_LINES
    named = sorted(name for name, _ in weights.most_common(MOST_LINES))
    lines = {name: {step: rows.get(name, {}) for step, rows in work.items()} for name in named}
    if has_others:
        lines[OTHERS] = {
            step: merge(row for name, row in rows.items() if name not in named)
            for step, rows in work.items()
        }
    return lines
