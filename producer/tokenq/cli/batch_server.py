"""`tokenq batch --server`: starts, lists, follows and fetches the batches that live on a server."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tokenq.batch import BadFile, BatchStatus, Server, ServerBatch
from tokenq.batch.server import refuse_output
from tokenq.cli import tables
from tokenq.cli.batch_progress import conclude, listing_problems, progress, report
from tokenq.terminal import note, write, write_json
from tokenq_schemas.errors import InvalidRequest, TokenqError


class Flags(NamedTuple):
    source: Path | None
    output: Path | None
    batch_id: str | None
    webhook_name: str | None
    list_all: bool
    overwrite: bool
    retry_failed: bool
    detach: bool
    status: bool
    wait: bool
    cancel: bool
    delete: bool
    as_json: bool


def on_server(url: str, flags: Flags, options: dict[str, Any]) -> None:
    _check(flags, options)
    with Server(url) as server, listing_problems(flags.source or flags.batch_id):
        if flags.list_all:
            tables.show(list(server.batches()), tables.batches, flags.as_json)
        elif flags.source:
            _start(server, flags.source, flags, options)
        else:
            _go_on(server.batch(flags.batch_id or ""), flags)


def _check(flags: Flags, options: dict[str, Any]) -> None:
    if bool(flags.source) + bool(flags.batch_id) + flags.list_all != 1:
        raise InvalidRequest("with --server, give one of IN, --id and --list")
    if flags.source and (flags.status or flags.cancel or flags.delete or flags.retry_failed):
        raise InvalidRequest("a batch on the server is known by its id: give --id in place of IN")
    if flags.source and not (flags.output or flags.detach):
        raise InvalidRequest("give -o OUT, or --detach to fetch it later")
    if not flags.source and (flags.webhook_name or any(options.values())):
        raise InvalidRequest("a batch keeps the flags that it was started with")
    if flags.output and (flags.status or flags.delete or flags.list_all):
        raise InvalidRequest("-o does not go with --status, --delete or --list on a server")
    if flags.output and not flags.detach:
        refuse_output(flags.output, flags.overwrite)


def _start(server: Server, source: Path, flags: Flags, options: dict[str, Any]) -> None:
    output = flags.output or "out.jsonl"
    batch = server.start(source, output, webhook=flags.webhook_name, **options)
    note(f"started {batch.id}: it goes on without this command; see --id, --wait and --cancel")
    try:
        status = _follow(batch, only_for_check=flags.detach)
    except BadFile:
        with suppress(TokenqError):
            batch.delete()
        raise
    if not flags.detach:
        _end(batch, status, flags)
    elif flags.as_json:
        write_json(batch.info().model_dump_json())
    else:
        write(f"{batch.id}\n")


def _go_on(batch: ServerBatch, flags: Flags) -> None:
    if flags.delete:
        batch.delete()
        return
    status = (
        batch.cancel() if flags.cancel else batch.retry() if flags.retry_failed else batch.status()
    )
    if flags.wait or (flags.retry_failed and not flags.detach):
        _end(batch, _follow(batch), flags)
    elif flags.output and not flags.detach:
        _end(batch, status, flags)
    else:
        report(status, flags.as_json)


def _follow(batch: ServerBatch, only_for_check: bool = False) -> BatchStatus:
    with progress() as show:
        return batch.wait(on_progress=show, only_for_check=only_for_check)


def _end(batch: ServerBatch, status: BatchStatus, flags: Flags) -> None:
    if flags.output:
        batch.fetch(flags.output, overwrite=flags.overwrite)
    conclude(status, flags.output, flags.as_json)
