"""Options that commands share."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from tokenq.client import Client

RedisUrl = Annotated[
    str | None,
    typer.Option(
        "--redis-url", metavar="URL", help="Default: TOKENQ_REDIS_URL, or redis://127.0.0.1:6379/0."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, one value a line.")]


def connect(redis_url: str | None) -> "Client":
    """A client for `redis_url: RedisUrl = None`. Use it in a `with`."""
    from tokenq.client import Client

    return Client(redis_url)
