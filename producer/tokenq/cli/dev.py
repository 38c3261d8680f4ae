"""`tokenq dev`."""

import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from tokenq.cli.common import RedisUrl
from tokenq.dev import DEFAULT_MODEL, DevStack, print_summary
from tokenq.terminal import note, write
from tokenq_schemas.settings import Settings


def dev(
    worker_flags: Annotated[
        list[str] | None, typer.Argument(metavar="WORKER_FLAGS", hidden=True)
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"Default: TOKENQ_MODEL, or {DEFAULT_MODEL}.")
    ] = None,
    gateway_port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="PORT", help="0 picks a free one.")
    ] = 8000,
    flower_port: Annotated[
        int,
        typer.Option(
            min=0,
            max=65535,
            metavar="PORT",
            envvar="TOKENQ_FLOWER_PORT",
            help="0 picks a free one.",
        ),
    ] = 5555,
    data_dir: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER",
            envvar="TOKENQ_DATA_DIR",
            help="For Redis's data and the logs. Default: ~/.local/share/tokenq.",
        ),
    ] = None,
    redis_url: RedisUrl = None,
    prefix: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Default: TOKENQ_PREFIX, or tokenq.")
    ] = None,
) -> None:
    """Run Redis, a worker, Flower and the gateway until Ctrl-C.

    A Redis that answers at the URL is used; otherwise one is started. Any other flag goes to
    `tokenq worker`, and so to vLLM.
    """
    flags = {"model": model, "redis_url": redis_url, "prefix": prefix}
    settings = Settings(**{name: value for name, value in flags.items() if value})  # type: ignore[arg-type]
    stack = DevStack(
        data_dir or Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "tokenq"),
        model=settings.model or DEFAULT_MODEL,
        worker_flags=worker_flags or (),
        redis_url=settings.redis_url,
        prefix=settings.prefix,
        flower_port=flower_port,
        gateway_port=gateway_port,
    )
    with suppress(KeyboardInterrupt), stack:  # which is how it is meant to end
        write("tokenq is ready. Ctrl-C stops it.\n\n")
        print_summary(stack.summary)
        write(f"\nIn another terminal:\n  {_first_command(stack)}\n")
        try:
            stack.watch()
        except KeyboardInterrupt:
            with suppress(OSError):  # after SIGHUP there is no terminal
                note("stopping")


def _first_command(stack: DevStack) -> str:
    """One that works as it stands, though it leaves out a password."""
    settings, defaults = stack.client.settings, Settings.model_construct()
    words = []
    if settings.redis_url != defaults.redis_url:
        url = "..." if "@" in stack.redis_url or "?" in stack.redis_url else stack.redis_url
        words.append(f"TOKENQ_REDIS_URL={url}")
    if settings.prefix != defaults.prefix:
        words.append(f"TOKENQ_PREFIX={settings.prefix}")
    words += ["tokenq", "submit"]
    kinds = {model.name: model.kind for model in stack.client.models()}
    if len(kinds) > 1:
        words += ["--model", stack.model]
    if kinds.get(stack.model) == "embed":
        return shlex.join([*words, "--embed", "--wait", "Hello"])
    return shlex.join([*words, "--chat", "--stream", "Why is the sky blue?"])
