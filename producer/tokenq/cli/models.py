"""Commands on the models that Redis accepts jobs for."""

import json
from typing import Annotated

import typer

from tokenq.cli.common import AsJson, RedisUrl, connect
from tokenq.terminal import one_line, write, write_json
from tokenq_schemas.errors import UnknownModel

Model = Annotated[str, typer.Argument(metavar="MODEL")]


def register(
    model: Model,
    alias: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="A served name or adapter for it; moved here from another model."
        ),
    ] = None,
    as_json: AsJson = False,
    redis_url: RedisUrl = None,
) -> None:
    """Accept jobs for a model before any worker has started with it."""
    with connect(redis_url) as client:
        client.register_model(model, alias or ())
    _report(model, "registered", as_json)


def forget(model: Model, as_json: AsJson = False, redis_url: RedisUrl = None) -> None:
    """Stop accepting jobs for a model or adapter that has no workers and no jobs."""
    with connect(redis_url) as client:
        known = [name for status in client.models() for name in (status.name, *status.aliases)]
        if model not in known:
            raise UnknownModel(
                f"no model {model!r} is registered; known: {', '.join(known) or 'none'}"
            )
        client.forget_model(model)
    _report(model, "forgotten", as_json)


def pause(model: Model, as_json: AsJson = False, redis_url: RedisUrl = None) -> None:
    """Start no more of a model's jobs. Running ones finish, and new ones are accepted."""
    with connect(redis_url) as client:
        _report(client.pause_model(model), "paused", as_json)


def resume(model: Model, as_json: AsJson = False, redis_url: RedisUrl = None) -> None:
    """Start a paused model's jobs again."""
    with connect(redis_url) as client:
        _report(client.resume_model(model), "resumed", as_json)


def _report(model: str, status: str, as_json: bool) -> None:
    if as_json:
        write_json(json.dumps({"model": model, "status": status}))
    else:
        write(f"{one_line(model)} is {status}\n")
