"""`tokenq usage`."""

import csv
import io
from collections.abc import Sequence
from datetime import date
from typing import Annotated

from rich.console import RenderableType
from typer import Option

from tokenq.cli import tables, times
from tokenq.cli.common import AsJson, RedisUrl, connect
from tokenq.terminal import note, write
from tokenq_schemas.errors import InvalidRequest
from tokenq_schemas.usage import COUNTED, UsageRow

_HEADERS = ["Day", "Tenant", "Model", "Jobs", "Prompt", "Cached", "Output"]


def usage(
    tenant: Annotated[str | None, Option(metavar="NAME", help="Only this tenant.")] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="Only this model, alias or adapter.")
    ] = None,
    since: Annotated[
        date | None,
        Option(metavar="DAY", parser=times.utc_day, help=f"The first day: {times.DAY_EXAMPLES}."),
    ] = None,
    until: Annotated[
        date | None, Option(metavar="DAY", parser=times.utc_day, help="The day after the last.")
    ] = None,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    as_json: AsJson = False,
    redis_url: RedisUrl = None,
) -> None:
    """Print the tokens of ended jobs, by day in UTC, tenant and model."""
    if as_csv and as_json:
        raise InvalidRequest("--csv does not go with --json")
    with connect(redis_url) as client:
        rows = client.usage(tenant=tenant, model=model, since=since, until=until)
    if as_csv:
        write(_csv(rows))
    elif rows:
        tables.show(rows, _table, as_json)
    elif not as_json:
        note("there is no such usage")


def _table(rows: Sequence[UsageRow]) -> RenderableType:
    lines = [([row.day, row.tenant or "-", row.model], _counts(row)) for row in rows]
    totals = [sum(column) for column in zip(*(counts for _, counts in lines), strict=True)]
    lines += [(["Total", "", ""], totals)] if rows[1:] else []
    table = tables.table(_HEADERS, ([*which, *map("{:,}".format, n)] for which, n in lines))
    for column in table.columns[-len(COUNTED) :]:
        column.justify = "right"
    return table


def _counts(row: UsageRow) -> list[int]:
    return [getattr(row, name) for name in COUNTED]


def _csv(rows: Sequence[UsageRow]) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(UsageRow.model_fields)
    writer.writerows([row.day, row.tenant, _as_text(row.model), *_counts(row)] for row in rows)
    return text.getvalue()


def _as_text(cell: str) -> str:
    """So that a spreadsheet does not take it for a formula. A tenant's name cannot be one."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
