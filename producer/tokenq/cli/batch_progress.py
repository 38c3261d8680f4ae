"""Shows how far a batch has come, and how it ended."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import typer

from tokenq.cli.exits import Exit
from tokenq.terminal import note, one_line, write, write_json

if TYPE_CHECKING:
    from tokenq.batch import BatchStatus

_SECONDS_BETWEEN_LINES = 30
_EXITS = {"running": Exit.STILL_GOING, "interrupted": Exit.STILL_GOING, "cancelled": Exit.CANCELLED}


def conclude(ending: "BatchStatus", output: Path | None, as_json: bool) -> NoReturn:
    report(ending, as_json)
    if ending.failed:
        where = output or "the output"
        note(f"{where} has the error of each failed row; --retry-failed runs them again")
    raise typer.Exit(_EXITS.get(ending.state, Exit.FAILED if ending.failed else Exit.OK))


def report(status: "BatchStatus", as_json: bool) -> None:
    if as_json:
        write_json(status.model_dump_json())
    else:
        write(f"{status.state}: {describe(status)}\n")


def describe(status: "BatchStatus") -> str:
    parts = [f"{status.done:,} of {status.total:,} rows done"]
    if status.failed:
        parts.append(f"{status.failed:,} failed")
    if status.reused:
        parts.append(f"{status.reused:,} from equal rows")
    if status.tokens_per_second is not None:
        parts.append(f"{status.tokens_per_second:,.0f} tokens/s")
    if status.seconds_left is not None:
        parts.append(f"{timedelta(seconds=round(status.seconds_left))} left")
    return one_line(", ".join(parts) + (f"; {status.note}" if status.note else ""))


@contextmanager
def listing_problems(source: object) -> Iterator[None]:
    from tokenq.batch import BadFile

    try:
        yield
    except BadFile as error:
        for problem in error.problems if len(error.problems) > 1 else ():
            note(f"{source}: {problem}")
        raise


@contextmanager
def progress() -> Iterator[Callable[["BatchStatus"], None]]:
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
        yield lambda s: bar.update(
            task, description=describe(s), completed=s.done, total=s.total or None
        )


class _Lines:
    def __init__(self) -> None:
        self._due = time.monotonic() + _SECONDS_BETWEEN_LINES
        self._note: str | None = None

    def __call__(self, status: "BatchStatus") -> None:
        if time.monotonic() >= self._due or (status.note and not self._note):
            self._due, self._note = time.monotonic() + _SECONDS_BETWEEN_LINES, status.note
            note(describe(status))
