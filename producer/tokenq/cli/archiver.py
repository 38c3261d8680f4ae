"""`tokenq archiver`."""

import socket
from typing import Annotated

import typer

from tokenq.cli.common import DataDir, Prefix, RedisUrl, given
from tokenq.client import Client
from tokenq.programs import require
from tokenq.terminal import write
from tokenq_schemas.errors import ArchiveUnavailable
from tokenq_store.database.settings import ArchiverSettings


def archiver(
    replace: Annotated[
        bool,
        typer.Option("--replace", help="Make this database the fleet's, in place of a lost one."),
    ] = False,
    forget: Annotated[
        bool,
        typer.Option("--forget", help="Let the fleet go on with no archive, and exit."),
    ] = False,
    check: Annotated[
        bool,
        typer.Option("--check", help="Exit with 0 if an archiver on this host is working."),
    ] = False,
    data_dir: DataDir = None,
    redis_url: RedisUrl = None,
    prefix: Prefix = None,
) -> None:
    """Move ended jobs from Redis to a database, answer for them, and run batches, until Ctrl-C.

    The database is the one at TOKENQ_DATABASE_URL, or else SQLite in the data folder.
    """
    if replace + forget + check > 1:
        raise typer.BadParameter("give only one of --replace, --forget and --check")
    settings = ArchiverSettings(**given(data_dir=data_dir, redis_url=redis_url, prefix=prefix))
    if forget or check:
        with Client(settings.redis_url, prefix=settings.prefix) as client:
            write(f"{_forget(client) if forget else _check(client)}\n")
        return
    require("archiver")
    from tokenq.batch_server.service import BatchService
    from tokenq_store.database.archiver import serve

    serve(settings, BatchService, replace=replace)


def _forget(client: Client) -> str:
    client.forget_archive()
    return "the fleet has no archive now; its database is untouched"


def _check(client: Client) -> str:
    status, host = client.archive(), socket.gethostname()
    here = [one for one in (status.archivers if status else ()) if one.name.startswith(f"{host}:")]
    if not here:
        raise ArchiveUnavailable(f"no archiver is up on {host}")
    if all(one.problem for one in here):
        raise ArchiveUnavailable(f"the archiver {here[0].name} is not working: {here[0].problem}")
    return "working"
