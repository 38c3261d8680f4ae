"""Commands that list jobs."""

from typing import Annotated

import typer

from tokenq.cli import tables, times
from tokenq.cli.common import AsJson, RedisUrl, connect
from tokenq.terminal import note
from tokenq_schemas.archive import Filters
from tokenq_schemas.events import State
from tokenq_schemas.results import JobInfo

_PAGE = 1000


def jobs(
    status: Annotated[
        State | None, typer.Option(metavar="STATE", help=f"One of {', '.join(State)}.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model, alias or adapter that it named.")
    ] = None,
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Only this tenant's.")] = None,
    since: Annotated[
        float | None,
        typer.Option(
            metavar="TIME", parser=times.unix_time, help=f"Submitted from then: {times.EXAMPLES}."
        ),
    ] = None,
    until: Annotated[
        float | None,
        typer.Option(metavar="TIME", parser=times.unix_time, help="Submitted before then."),
    ] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="List no more than this.")] = 100,
    every: Annotated[bool, typer.Option("--all", help="List them all, with no limit.")] = False,
    cursor: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Go on where an earlier list stopped.")
    ] = None,
    as_json: AsJson = False,
    redis_url: RedisUrl = None,
) -> None:
    """List waiting, running and archived jobs, the latest submitted first."""
    filters = Filters(status=status, model=model, tenant=tenant, since=since, until=until)
    listed = 0
    with connect(redis_url) as client:
        while True:
            size = _PAGE if every else min(limit - listed, _PAGE)
            page = client.jobs_page(limit=size, cursor=cursor, **filters)
            _show(page.jobs, as_json)
            listed, cursor = listed + len(page.jobs), page.cursor
            if not cursor or (listed >= limit and not every):
                break
    if cursor:
        note(f"for more, add --cursor {cursor} or --all")
    elif not (listed or as_json):
        note("there are no such jobs")


def failed(
    limit: Annotated[
        int, typer.Option(min=1, max=10_000, metavar="N", help="List no more than this.")
    ] = 100,
    as_json: AsJson = False,
    redis_url: RedisUrl = None,
) -> None:
    """List the latest failed jobs that have not been retried."""
    with connect(redis_url) as client:
        _show(found := client.failed(limit), as_json)
    if not (found or as_json):
        note("there are no failed jobs")


def _show(found: list[JobInfo], as_json: bool) -> None:
    if found:
        tables.show(found, tables.jobs, as_json)
