"""`tokenq batch`: runs a file of requests, and shows how far it has come."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

from tokenq.cli.batch_progress import conclude, listing_problems, progress, report
from tokenq.cli.common import AsJson, RedisUrl, connect
from tokenq.terminal import note, write

_Text = str | None


def batch(
    context: typer.Context,
    source: Annotated[
        Path | None,
        typer.Argument(metavar="IN", help="JSON, CSV, Parquet, Excel, or a prompt a line."),
    ] = None,
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="OUT", help=".csv, .tsv, .parquet, .xlsx, or else JSONL."),
    ] = None,
    model: Annotated[_Text, Option(metavar="NAME", help="For rows that name none.")] = None,
    max_tokens: Annotated[int | None, Option(metavar="N", help="Likewise.")] = None,
    temperature: Annotated[float | None, Option(metavar="X", help="Likewise.")] = None,
    top_p: Annotated[float | None, Option(metavar="X", help="Likewise.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Likewise.")] = None,
    stop: Annotated[list[str] | None, Option(metavar="TEXT", help="Likewise. Repeat it.")] = None,
    priority: Annotated[
        Literal["interactive", "normal", "batch"] | None, Option(help="Default: batch.")
    ] = None,
    tenant: Annotated[_Text, Option(metavar="NAME", help="Whose jobs the rows are.")] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="FIELD=VALUE", help="Any other default: JSON, @FILE or text."),
    ] = None,
    override_model: Annotated[
        bool, Option("--override-model", help="Use --model even for rows that name their own.")
    ] = False,
    schema: Annotated[
        _Text, Option(metavar="FILE", help="A JSON schema for answers. Each field gets a column.")
    ] = None,
    format: Annotated[
        Literal["jsonl", "csv", "text", "parquet", "excel"] | None,
        Option(help="Default: by the extension of IN."),
    ] = None,
    encoding: Annotated[_Text, Option(metavar="NAME", help="Of IN. Default: utf-8.")] = None,
    delimiter: Annotated[_Text, Option(metavar="CHAR", help="Default: as in the header.")] = None,
    quotes: Annotated[
        Literal["csv", "literal"] | None, Option(help="Whether quotes enclose cells or are text.")
    ] = None,
    sheet: Annotated[_Text, Option(metavar="NAME", help="Default: the one with prompts.")] = None,
    column: Annotated[_Text, Option(metavar="NAME", help="Of the prompt. Default: prompt.")] = None,
    template: Annotated[_Text, Option(metavar="TEXT", help="A prompt with {column} in it.")] = None,
    chat: Annotated[bool, Option("--chat", help="Each prompt is a user's message.")] = False,
    system: Annotated[
        _Text, Option(metavar="TEXT", help="A system message. Implies --chat.")
    ] = None,
    embed: Annotated[bool, Option("--embed", help="Embed each prompt.")] = False,
    spreadsheet: Annotated[
        bool, Option("--spreadsheet", help="Write CSV for Excel: a BOM, and IN's delimiter.")
    ] = False,
    allow_bad_rows: Annotated[
        bool, Option("--allow-bad-rows", help="Write bad rows as failed, and run the others.")
    ] = False,
    retry_failed: Annotated[
        bool, Option("--retry-failed", help="Run the rows that failed again.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace what OUT holds.")] = False,
    check: Annotated[bool, Option("--check", help="Only check IN.")] = False,
    detach: Annotated[bool, Option("--detach", help="Run in the background.")] = False,
    status: Annotated[bool, Option("--status", help="Show how far OUT's batch is.")] = False,
    wait: Annotated[bool, Option("--wait", help="Follow OUT's batch to its end.")] = False,
    cancel: Annotated[bool, Option("--cancel", help="End OUT's batch; keep what is done.")] = False,
    server: Annotated[
        _Text, Option(metavar="URL", help="Run it on this gateway, with the key in TOKENQ_API_KEY.")
    ] = None,
    webhook_name: Annotated[
        _Text, Option("--webhook", metavar="NAME", help="With --server: notify it at the end.")
    ] = None,
    batch_id: Annotated[
        _Text, Option("--id", metavar="ID", help="A batch of the server's. -o fetches its results.")
    ] = None,
    list_all: Annotated[bool, Option("--list", help="List the server's batches.")] = False,
    delete: Annotated[bool, Option("--delete", help="Remove --id from the server.")] = False,
    as_json: AsJson = False,
    redis_url: RedisUrl = None,
) -> None:
    """Run a file of requests and write their results in the same order.

    After Ctrl-C or a crash, the same command goes on with the rows that are left.
    """
    from tokenq.batch import Batch, Options, check_file
    from tokenq.cli.inputs import assignment, read_json
    from tokenq_schemas.errors import InvalidRequest
    from tokenq_schemas.requests import GenerationRequest

    if check + detach + status + wait + cancel + list_all + delete > 1:
        raise InvalidRequest(
            "give only one of --check, --detach, --status, --wait, --cancel, --list and --delete"
        )
    options: dict[str, Any] = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in context.params.items()
        if name in Options.model_fields | GenerationRequest.model_fields
        if value not in (None, (), [])
    } | dict(map(assignment, assignments or ()))
    if schema is not None:
        options["schema"] = read_json(schema)
    Options(**options)
    if source and check:
        with listing_problems(source):
            write(f"{check_file(source, output, **options)} rows\n")
        return
    if server is not None:
        from tokenq.cli.batch_server import Flags, on_server

        given = {name: context.params[name] for name in Flags._fields}
        on_server(server, Flags(**given)._replace(source=source, output=output), options)
        return
    if batch_id or list_all or delete or webhook_name:
        raise InvalidRequest("--id, --list, --delete and --webhook need --server URL")
    if not output or not (source or status or wait or cancel):
        raise InvalidRequest("give the input and the output: tokenq batch IN -o OUT")

    named = Batch(output, connect(redis_url))
    if status or cancel:
        report(named.status() if status else named.cancel(), as_json)
        return
    if not source:  # with a source, a run waits anyway
        with progress() as show:
            ending = named.wait(on_progress=show)
    elif detach:
        with listing_problems(source):
            ending = named.start(source, overwrite=overwrite, retry_failed=retry_failed, **options)
        if ending.state == "running":
            report(ending, as_json)
            note(f"see `tokenq batch -o {shlex.quote(str(output))} --status`, --wait and --cancel")
            return
    else:
        try:
            with listing_problems(source), progress() as show:
                ending = named.run(
                    source,
                    overwrite=overwrite,
                    retry_failed=retry_failed,
                    on_progress=show,
                    **options,
                )
        except KeyboardInterrupt:
            note("interrupted: the same command goes on with the rows that are left")
            raise
    conclude(ending, output, as_json)
