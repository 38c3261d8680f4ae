"""Runs the rows of a pandas, Polars or Arrow table."""

import os
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from tokenq.batch import formats
from tokenq.batch.control import Batch
from tokenq.batch.errors import BadFile
from tokenq.batch.formats.tables import Template
from tokenq.batch.options import Options
from tokenq.client import Client
from tokenq_schemas.errors import TokenqError

T = TypeVar("T")
_FOR_THE_RUN = ("overwrite", "retry_failed", "on_progress")


def run_table(
    table: T,
    client: Client | None = None,
    *,
    checkpoint: str | os.PathLike[str] | None = None,
    **options: Any,
) -> T:
    """A table of the same kind, with the answers' columns after its own.

    `options` are those of `Batch.run`. With a `checkpoint` folder, the same call goes on after a
    crash. Raises BadFile before submitting anything; its lines are rows, counted from 1.
    """
    frame = formats.load("data_frames").frame_of(table)
    given = Options(**{name: v for name, v in options.items() if name not in _FOR_THE_RUN})
    used = Template.for_typed(given, frame.columns).places(frame.columns, "the table")
    with TemporaryDirectory(prefix="tokenq-") as scratch:
        source, folder = Path(scratch, "table.parquet"), Path(checkpoint or scratch)
        folder.mkdir(parents=True, exist_ok=True)
        width = frame.save(sorted(set(used)), source)
        batch = Batch(folder / "answers.parquet", client)
        try:
            batch.run(source, **options)
        except BaseException as error:
            if isinstance(error, TokenqError):
                error.args = (str(error).replace(str(source), "the table"),)
            if not (checkpoint or isinstance(error, BadFile)):  # nobody could collect its jobs
                with suppress(TokenqError):
                    batch.cancel()
            raise
        answered: T = frame.with_answers(batch.output, width)
        return answered
