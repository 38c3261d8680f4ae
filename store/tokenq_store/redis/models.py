"""The models that Redis knows, their names, and the state of the fleet."""

from collections.abc import Iterable
from typing import Any, Literal

from tokenq_schemas.errors import InvalidRequest, TokenqError
from tokenq_schemas.fleet import ModelStatus, QueueStatus, WorkerReport
from tokenq_schemas.requests import PRIORITIES, Kind
from tokenq_store.redis import refusals
from tokenq_store.redis.scripts import Call, Operation

IfTaken = Literal["refuse", "skip", "move"]


def overview() -> Operation[list[ModelStatus]]:
    reply = yield Call("overview")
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
            paused=bool(paused),
        )
        for name, kind, queues, reports, counts, paused in models
    ]


def register(
    model: str, kind: Kind | None, aliases: Iterable[str], if_taken: IfTaken
) -> Operation[dict[str, str]]:
    """Returns the names that were skipped, each with the model that has it."""
    aliases = [aliases] if isinstance(aliases, str) else list(aliases)
    if not (model and all(aliases)):
        raise InvalidRequest("the model's name is empty")
    taken = yield Call("register", if_taken, model, kind or "", *aliases)
    if taken and if_taken != "skip":
        raise InvalidRequest(_describe_clash(model, *taken[0]))
    return dict(taken)


def set_paused(name: str, paused: bool) -> Operation[str]:
    """Returns the model that has this name, as all its names share one queue."""
    reply = yield Call("pause", name, "pause" if paused else "resume")
    if reply[0] != "done":
        raise refusals.error_of(reply)
    return str(reply[1])


def forget(name: str) -> Operation[None]:
    """A model, or only one of its adapters or other names."""
    if (yield from _unregister(name, "")) == "in_use":
        raise TokenqError(
            f"{name} has workers, running jobs or waiting jobs: stop and cancel them first"
        )


def forget_if_never_loaded(model: str) -> Operation[None]:
    yield from _unregister(model, "unproven")


def _unregister(name: str, only: str) -> Operation[str]:
    reply: Any = [1, 0]
    while isinstance(reply, list):
        reply = yield Call("unregister", name, only, *reply)
    return str(reply)


def _describe_clash(model: str, name: str, owner: str) -> str:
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
