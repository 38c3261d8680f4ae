"""Picks the reader for a file, and reads plain text."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import chain, dropwhile, islice
from pathlib import Path

from tokenq.batch import formats
from tokenq.batch.errors import BadFile
from tokenq.batch.formats import delimited, objects
from tokenq.batch.formats.tables import Template
from tokenq.batch.formats.text import lines_of, read_pieces
from tokenq.batch.options import Options
from tokenq.batch.rows import Contents, Row
from tokenq_schemas import limits

_LINES_TO_TELL_A_TABLE = 20


@contextmanager
def read(source: Path, options: Options) -> Iterator[Contents]:
    format = options.format_of(source)
    with ExitStack() as stack:
        if format in ("parquet", "excel"):
            try:
                file = stack.enter_context(source.open("rb"))
            except OSError as error:
                raise BadFile(f"cannot read {source}: {error.strerror}") from None
            if not file.seekable():
                raise BadFile(f"cannot read {format} from a pipe: save it as a file")
            yield stack.enter_context(formats.load(f"{format}_reader").read(source, file, options))
            return
        pieces = stack.enter_context(closing(read_pieces(source, options.encoding)))
        if format == "jsonl":
            yield objects.read(source, pieces, options)
        else:
            reader = delimited.read if format == "csv" else _read_text
            yield reader(source, lines_of(pieces, source), options)


def limit_rows(source: Path, options: Options) -> None:
    """Only counts, which is many times quicker than to check each row on the way to the limit."""
    most = limits.MAX_BATCH_ROWS
    if options.format_of(source) in ("parquet", "excel") or not source.is_file():
        return  # their readers count for themselves, and a pipe can be read only once
    with read(source, options) as contents:
        if any(True for _ in islice(contents.unparsed, most, None)):
            raise BadFile(f"{source} has more than the limit of {most:,} rows: split it")


def _read_text(source: Path, lines: Iterator[str], options: Options) -> Contents:
    """Excel also calls a table with tabs .txt."""
    start = [] if options.format else list(islice(lines, _LINES_TO_TELL_A_TABLE))
    lines, filled = chain(start, lines), [line for line in start if line.strip()]
    template, tabbed = Template(options), list(dropwhile(lambda x: "\t" not in x.strip(), filled))
    if any(delimited.is_header(line, template, None) for line in filled[:1]) or any(
        delimited.is_header(line, template, "\t") for line in tabbed if "\t" in line
    ):
        return delimited.read(source, lines, options)
    if len(tabbed) > max(len(filled) // 2, 1) and len({x.count("\t") for x in tabbed}) == 1:
        raise BadFile(
            f"{source} has tabs in each line, as a table does, and no column called 'prompt': name"
            " the prompt's column with --column or --template, or give --format text to send each"
            " line as it is"
        )
    prompts = enumerate(map(str.rstrip, lines), 1)
    rows = (Row(number, options.fields_for(line), kept=[line]) for number, line in prompts if line)
    return Contents("text", rows, ["prompt"], unparsed=filter(None, map(str.strip, lines)))
