"""`tokenq dev`."""

import re
import shlex
from contextlib import suppress
from typing import Annotated

import typer

from tokenq.cli.common import DataDir, Prefix, RedisUrl, given
from tokenq.dev import DEFAULT_MODEL, DevStack, print_summary
from tokenq.terminal import note, write
from tokenq_schemas.replies import FAKE_MODEL
from tokenq_schemas.settings import FLOWER_PORT, Settings, flower_port_from
from tokenq_store.database.settings import ArchiverSettings
from tokenq_store.redis.address import Address

_LEAST_MEMORY = 8 * 2**20


def _bytes(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?) ?([mg])(?:i?b)?", text.lower())
    count = int(float(match[1]) * {"m": 2**20, "g": 2**30}[match[2]]) if match else 0
    if count < _LEAST_MEMORY:
        raise typer.BadParameter(f"{text!r:.60} is not a size from 8mb up, such as 512mb or 2gb")
    return count


def _flower_port(given: object) -> int:
    text = str(flower_port_from(given))
    if not (re.fullmatch(r"[0-9]{1,5}", text) and int(text) <= 65535):
        raise typer.BadParameter(f"{text!r:.60} is not a port from 0 to 65535")
    return int(text)


def dev(
    worker_flags: Annotated[
        list[str] | None, typer.Argument(metavar="WORKER_FLAGS", hidden=True)
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"Default: TOKENQ_MODEL, or {DEFAULT_MODEL}.")
    ] = None,
    fake: Annotated[
        bool, typer.Option("--fake", help="Answer with no model, for working on an app.")
    ] = False,
    gateway_port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="PORT", help="0 picks a free one.")
    ] = 8000,
    flower_port: Annotated[
        int,
        typer.Option(
            parser=_flower_port,
            metavar="PORT",
            envvar="TOKENQ_FLOWER_PORT",
            help="0 picks a free one.",
        ),
    ] = FLOWER_PORT,
    data_dir: DataDir = None,
    redis_memory: Annotated[
        int | None,
        typer.Option(
            metavar="SIZE",
            parser=_bytes,
            envvar="TOKENQ_REDIS_MEMORY",
            help="The limit of the Redis that it starts, such as 2gb. Default: a quarter of the"
            " machine's memory.",
        ),
    ] = None,
    no_archiver: Annotated[
        bool, typer.Option("--no-archiver", help="Start no archiver: results stay in Redis.")
    ] = False,
    redis_url: RedisUrl = None,
    prefix: Prefix = None,
) -> None:
    """Run Redis, the archiver, a worker, Flower and the gateway until Ctrl-C.

    A Redis that answers at the URL is used; otherwise one is started. The data folder gets its
    files, the archive and the logs. Any other flag goes to `tokenq worker`, and so to vLLM.
    """
    flags = given(model=model, data_dir=data_dir, redis_url=redis_url, prefix=prefix)
    settings = ArchiverSettings(**flags)
    joins = Address.parse(settings.redis_url).is_up()  # once, as a second answer may differ
    if fake:
        _keep_apart(settings, model, joins)
    stack = DevStack(
        settings.data_dir,
        model=settings.model or (FAKE_MODEL if fake else DEFAULT_MODEL),
        worker_flags=["--fake"] * fake + (worker_flags or []),
        redis_url=settings.redis_url,
        joins=joins,
        redis_memory=redis_memory,
        prefix=settings.prefix,
        archiver=not no_archiver,
        database_url=settings.database_url,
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


def _keep_apart(settings: ArchiverSettings, model: str | None, joins: bool) -> None:
    """So that real jobs get no fake answers, and real archives hold none."""
    if joins:
        settings.model = model
    else:
        settings.data_dir, settings.database_url = settings.data_dir / "fake", None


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
    if kinds.get(stack.model) == "rerank":
        return shlex.join([*words, "--rerank", "Why is the sky blue?", "--wait", "Air scatters."])
    return shlex.join([*words, "--chat", "--stream", "Why is the sky blue?"])
