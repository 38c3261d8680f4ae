"""Models, their names, queues and workers, as the scripts report them."""

from typing import Any, Literal

from tokenq_schemas.output import Record
from tokenq_schemas.requests import PRIORITIES, Kind, Priority

Phase = Literal["loading", "ready", "draining", "hung", "dead"]


class WorkerReport(Record):
    name: str
    phase: Phase
    pid: int
    started_at: float
    jobs: int
    """Jobs that it holds now."""
    slots: int | None
    """Sequences that its engine runs at once; null while it loads."""
    tokens_per_second: float


class QueueStatus(Record):
    depth: int
    oldest_age: float
    """Seconds since the first in line was submitted."""


class ModelStatus(Record):
    name: str
    kind: Kind | None
    """Null until a worker has loaded it."""
    aliases: list[str]
    """Its adapters and other names."""
    queues: dict[Priority, QueueStatus]
    workers: list[WorkerReport]
    counts: dict[str, int]
    """Jobs by how they ended, and hand-backs by reason, since the model was registered."""


def read_overview(reply: Any) -> list[ModelStatus]:
    aliases, models = _pairs(reply[0]), sorted(reply[1])
    return [
        ModelStatus(
            name=name,
            kind=kind or None,
            aliases=sorted(alias for alias, base in aliases.items() if base == name),
            queues={
                priority: QueueStatus(depth=depth, oldest_age=max(age, 0) / 1e6)
                for priority, (depth, age) in zip(PRIORITIES, queues, strict=True)
            },
            workers=sorted(map(WorkerReport.model_validate_json, reports), key=lambda w: w.name),
            counts=_pairs(counts),
        )
        for name, kind, queues, reports, counts in models
    ]


def describe_clash(model: str, taken: list[list[str]]) -> str:
    """Why register.lua did not give a model the first of these names, and the way out."""
    name, owner = taken[0]
    retire = f"if {owner} is retired, run `tokenq forget {owner}`"
    if name == owner:
        return f"{model} cannot also be called {name}, which is a model: rename it or, {retire}"
    if name == model:
        return f"{model} is already a name of the model {owner}: {retire}"
    return (
        f"{model} cannot also be called {name}, which is a name of {owner}: rename it, or move the"
        f" name with `tokenq register {model} --alias {name}`"
    )


def _pairs(flat: list[Any]) -> dict[str, Any]:
    return dict(zip(flat[::2], flat[1::2], strict=True))
