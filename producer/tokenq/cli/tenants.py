"""`tokenq tenant`: registers tenants, and makes and ends their keys."""

import json
import re
import time
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from rich.console import RenderableType
from typer import Option

from tokenq.cli import tables, times
from tokenq.cli.common import AsJson, RedisUrl, connect
from tokenq.terminal import note, one_line, write, write_json
from tokenq_schemas.errors import ArchiveUnavailable, InvalidRequest
from tokenq_schemas.tenants import KeyInfo, TenantInfo, TenantSettings

tenant = typer.Typer(help="Register tenants, and manage their keys and limits.")

_NO_LIMIT = "none"
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}


def _setting(name: str, metavar: str, flag: str = "") -> Any:
    described = TenantSettings.model_fields[name].description
    return Option(flag or f"--{name.replace('_', '-')}", metavar=metavar, help=described)


Name = Annotated[str, typer.Argument(metavar="NAME")]
Weight = Annotated[float | None, _setting("weight", "X")]
MaxQueued = Annotated[str | None, _setting("max_queued", "N")]
PerMinute = Annotated[str | None, _setting("tokens_per_minute", "N")]
PerDay = Annotated[str | None, _setting("tokens_per_day", "N")]
PerMonth = Annotated[str | None, _setting("tokens_per_month", "N")]
Models = Annotated[list[str] | None, _setting("models", "NAME,NAME")]
MaxPriority = Annotated[str | None, _setting("max_priority", "interactive|normal|batch")]


@tenant.command()
def add(
    context: typer.Context,
    name: Name,
    weight: Weight = None,
    max_queued: MaxQueued = None,
    tokens_per_minute: PerMinute = None,
    tokens_per_day: PerDay = None,
    tokens_per_month: PerMonth = None,
    models: Models = None,
    max_priority: MaxPriority = None,
    no_key: Annotated[bool, Option("--no-key", help="It has only native clients.")] = False,
    as_json: AsJson = False,
    redis_url: RedisUrl = None,
) -> None:
    """Register a tenant, and print its key."""
    with connect(redis_url) as client:
        key = client.add_tenant(name, key=not no_key, **_options(context))
    if key:
        _show_key(name, key, as_json)
    else:
        _report(name, "registered", as_json)


@tenant.command("list")
def list_all(as_json: AsJson = False, redis_url: RedisUrl = None) -> None:
    """List the registered tenants."""
    with connect(redis_url) as client:
        found = client.tenants()
    if found:
        tables.show(found, _table, as_json)
    elif not as_json:
        note("no tenant is registered")


@tenant.command("set")
def change(
    context: typer.Context,
    name: Name,
    weight: Weight = None,
    max_queued: MaxQueued = None,
    tokens_per_minute: PerMinute = None,
    tokens_per_day: PerDay = None,
    tokens_per_month: PerMonth = None,
    models: Models = None,
    max_priority: MaxPriority = None,
    as_json: AsJson = False,
    redis_url: RedisUrl = None,
) -> None:
    """Change a tenant's weight or limits. The value `none` lifts a limit."""
    if not (options := _options(context)):
        raise InvalidRequest("give a weight or a limit: see `tokenq tenant set --help`")
    with connect(redis_url) as client:
        tables.show([client.set_tenant(name, **options)], _table, as_json)


@tenant.command()
def rotate(
    name: Name,
    overlap: Annotated[
        str, Option(metavar="SPAN", help="How long its other keys still work: 90m, 2d or forever.")
    ] = "0s",
    as_json: AsJson = False,
    redis_url: RedisUrl = None,
) -> None:
    """Print a new key that replaces a tenant's others."""
    seconds = None if overlap == "forever" else times.seconds(overlap)
    with connect(redis_url) as client:
        _show_key(name, client.rotate_key(name, overlap=seconds), as_json)


@tenant.command()
def revoke(
    name: Name,
    key_id: Annotated[
        str | None, Option("--key", metavar="ID", help="Only this one, by its id in the list.")
    ] = None,
    as_json: AsJson = False,
    redis_url: RedisUrl = None,
) -> None:
    """End a tenant's keys, and the read tokens that they made."""
    with connect(redis_url) as client:
        client.revoke_keys(name, key_id)
    _report(name, "without that key" if key_id else "without keys", as_json)


@tenant.command()
def remove(
    name: Name,
    erase: Annotated[
        bool, Option("--erase", help="Also erase its jobs, files, batches and usage, for good.")
    ] = False,
    as_json: AsJson = False,
    redis_url: RedisUrl = None,
) -> None:
    """Remove a tenant's keys, weight and limits."""
    with connect(redis_url) as client:
        was_registered = any(one.name == name for one in client.tenants())
        if not erase:
            client.remove_tenant(name)
        elif not client.erase_tenant(name):
            raise ArchiveUnavailable(
                f"{name} is erased from Redis, but no archiver is working: the next that does"
                " erases it from the database"
            )
    if not was_registered:
        note(f"{name} was not registered, so only jobs and usage can have had that name")
    _report(name, "erased" if erase else "removed", as_json)


def _options(context: typer.Context) -> dict[str, Any]:
    return {
        name: _value(name, given)
        for name, given in context.params.items()
        if name in TenantSettings.model_fields and name != "name" and given not in (None, (), [])
    }


def _value(name: str, given: Any) -> Any:
    if name == "weight":
        return given
    text = ",".join(given) if name == "models" else given.strip()
    if text.lower() == _NO_LIMIT:
        return None
    if name == "models":
        return [model.strip() for model in text.split(",")]
    if name == "max_priority":
        return text
    plain = text.replace(",", "") if re.fullmatch(r"[0-9]{1,3}(,[0-9]{3})+", text) else text
    if match := re.fullmatch(r"([0-9_]{1,20}|[0-9]{1,9}\.[0-9]+(?=.))([kmb]?)", plain.lower()):
        return round(float(match[1].replace("_", "") or 0) * _UNITS[match[2]])
    raise InvalidRequest(f"{name}: give a number such as 5000, 200k or 1.5M, or none")


def _show_key(name: str, key: str, as_json: bool) -> None:
    if as_json:
        write_json(json.dumps({"tenant": name, "key": key}))
    else:
        write(f"{key}\n")
        note(f"keep this key of {name}: it is not stored, and cannot be shown again")


def _report(name: str, status: str, as_json: bool) -> None:
    if as_json:
        write_json(json.dumps({"tenant": name, "status": status}))
    else:
        write(f"{one_line(name)} is {status}\n")


def _table(found: Sequence[TenantInfo]) -> RenderableType:
    rows = (
        [one.name, f"{one.weight:g}", _limits(one), ", ".join(map(_key, one.keys)) or "-"]
        for one in found
    )
    return tables.table(["Tenant", "Weight", "Limits", "Keys"], rows)


def _limits(one: TenantInfo) -> str:
    limits = one.model_dump(exclude={"name", "weight", "keys"}, exclude_none=True)
    shown = {name: ",".join(v) if isinstance(v, list) else v for name, v in limits.items()}
    return " ".join(f"{name}={value}" for name, value in shown.items()) or "-"


def _key(key: KeyInfo) -> str:
    if key.expires_at is None:
        return key.id
    return f"{key.id} (for {tables.duration(key.expires_at - time.time())})"
