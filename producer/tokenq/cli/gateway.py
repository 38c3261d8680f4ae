"""`tokenq gateway`."""

from typing import Annotated

import typer

from tokenq.cli.common import RedisUrl


def gateway(
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs keys.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 8000,
    redis_url: RedisUrl = None,
) -> None:
    """Serve OpenAI's API and the jobs API over HTTP."""
    from tokenq.gateway.server import serve

    serve(host, port, redis_url)
