"""`tokenq batch`: runs a file of requests, and shows how far it has come."""

import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Option

from tokenq.cli.common import AsJson, RedisUrl, connect
from tokenq.cli.exits import Exit
from tokenq.terminal import note, one_line, write, write_json

if TYPE_CHECKING:
    from tokenq.batch import BatchStatus

_SECONDS_BETWEEN_LINES = 30
_EXITS = {"running": Exit.STILL_GOING, "interrupted": Exit.STILL_GOING, "cancelled": Exit.CANCELLED}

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

    if check + detach + status + wait + cancel > 1:
        raise InvalidRequest("give only one of --check, --detach, --status, --wait and --cancel")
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
        with _listing_problems(source):
            write(f"{check_file(source, output, **options)} rows\n")
        return
    if not output or not (source or status or wait or cancel):
        raise InvalidRequest("give the input and the output: tokenq batch IN -o OUT")

    named = Batch(output, connect(redis_url))
    if status or cancel:
        _report(named.status() if status else named.cancel(), as_json)
        return
    if not source:  # with a source, a run waits anyway
        with _progress() as show:
            ending = named.wait(on_progress=show)
    elif detach:
        with _listing_problems(source):
            ending = named.start(source, overwrite=overwrite, retry_failed=retry_failed, **options)
        if ending.state == "running":
            _report(ending, as_json)
            note(f"see `tokenq batch -o {shlex.quote(str(output))} --status`, --wait and --cancel")
            return
    else:
        try:
            with _listing_problems(source), _progress() as show:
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
    _report(ending, as_json)
    if ending.failed:
        note(f"{output} has the error of each failed row; --retry-failed runs them again")
    raise typer.Exit(_EXITS.get(ending.state, Exit.FAILED if ending.failed else Exit.OK))


def _report(status: "BatchStatus", as_json: bool) -> None:
    if as_json:
        write_json(status.model_dump_json())
    else:
        write(f"{status.state}: {_describe(status)}\n")


def _describe(status: "BatchStatus") -> str:
    parts = [f"{status.done:,} of {status.total:,} rows done"]
    if status.failed:
        parts.append(f"{status.failed:,} failed")
    if status.tokens_per_second is not None:
        parts.append(f"{status.tokens_per_second:,.0f} tokens/s")
    if status.seconds_left is not None:
        parts.append(f"{timedelta(seconds=round(status.seconds_left))} left")
    return one_line(", ".join(parts) + (f"; {status.note}" if status.note else ""))


@contextmanager
def _listing_problems(source: Path) -> Iterator[None]:
    from tokenq.batch import BadFile

    try:
        yield
    except BadFile as error:
        for problem in error.problems if len(error.problems) > 1 else ():
            note(f"{source}: {problem}")
        raise


@contextmanager
def _progress() -> Iterator[Callable[["BatchStatus"], None]]:
    """A bar on a terminal; elsewhere a line now and then."""
    if not sys.stderr.isatty():
        yield _Lines()
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
    from rich.table import Column

    words = TextColumn("{task.description}", markup=False, table_column=Column())
    columns = BarColumn(20), TaskProgressColumn(), words
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("checking the input", total=None)
        yield lambda s: bar.update(task, description=_describe(s), completed=s.done, total=s.total)


class _Lines:
    def __init__(self) -> None:
        self._due = time.monotonic() + _SECONDS_BETWEEN_LINES
        self._note: str | None = None

    def __call__(self, status: "BatchStatus") -> None:
        if time.monotonic() >= self._due or (status.note and not self._note):
            self._due, self._note = time.monotonic() + _SECONDS_BETWEEN_LINES, status.note
            note(_describe(status))
