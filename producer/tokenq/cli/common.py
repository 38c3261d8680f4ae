"""Options that commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from tokenq.client import Client

RedisUrl = Annotated[
    str | None,
    typer.Option(
        "--redis-url", metavar="URL", help="Default: TOKENQ_REDIS_URL, or redis://127.0.0.1:6379/0."
    ),
]
Prefix = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Default: TOKENQ_PREFIX, or tokenq.")
]
DataDir = Annotated[
    Path | None,
    typer.Option(metavar="FOLDER", help="Default: TOKENQ_DATA_DIR, or ~/.local/share/tokenq."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, one value a line.")]


def given(**flags: Any) -> dict[str, Any]:
    """Those that were, which win over the settings in the environment."""
    return {name: value for name, value in flags.items() if value}


def connect(redis_url: str | None) -> "Client":
    """A client for `redis_url: RedisUrl = None`. Use it in a `with`."""
    from tokenq.client import Client

    return Client(redis_url)
