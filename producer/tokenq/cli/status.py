"""Commands that show jobs and the fleet."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Annotated, TypeVar

import typer
from rich.console import RenderableType
from rich.live import Live

from tokenq.cli import tables
from tokenq.cli.common import AsJson, RedisUrl, connect
from tokenq.cli.jobs import for_each
from tokenq.terminal import note, write_json
from tokenq_schemas.output import Record
from tokenq_schemas.results import JobInfo

R = TypeVar("R", bound=Record)
_SECONDS_BETWEEN_LOOKS = 1


def status(
    job_ids: Annotated[list[str] | None, typer.Argument(metavar="JOB_ID")] = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Look again each second, until the jobs end or Ctrl-C.")
    ] = False,
    as_json: AsJson = False,
    redis_url: RedisUrl = None,
) -> None:
    """Show jobs or, with no id, each model with its queues and workers."""
    with connect(redis_url) as client:
        if not job_ids and watch:
            _watch(client.models, tables.fleet, lambda models: False, as_json)
        elif not job_ids:
            _show(client.models(), tables.fleet, as_json)
        elif watch:
            _watch(
                lambda: [client.job(job_id).info() for job_id in job_ids],
                tables.jobs,
                lambda jobs: all(job.status.ended for job in jobs),
                as_json,
            )
        else:
            found: list[JobInfo] = []
            try:
                for_each(job_ids, lambda job_id: found.append(client.job(job_id).info()))
            finally:
                if found:
                    _show(found, tables.jobs, as_json)


def failed(
    limit: Annotated[
        int, typer.Option(min=1, max=10_000, metavar="N", help="List no more than this.")
    ] = 100,
    as_json: AsJson = False,
    redis_url: RedisUrl = None,
) -> None:
    """List the latest failed jobs that have not been retried."""
    with connect(redis_url) as client:
        if jobs := client.failed(limit):
            _show(jobs, tables.jobs, as_json)
        elif not as_json:
            note("there are no failed jobs")


def _show(records: list[R], draw: Callable[[Sequence[R]], RenderableType], as_json: bool) -> None:
    if as_json:
        for record in records:
            write_json(record.model_dump_json())
    else:
        tables.console().print(draw(records))


def _watch(
    look: Callable[[], list[R]],
    draw: Callable[[Sequence[R]], RenderableType],
    is_over: Callable[[list[R]], bool],
    as_json: bool,
) -> None:
    console = tables.console()
    in_place = console.is_interactive and not as_json
    with Live(console=console, auto_refresh=False) if in_place else nullcontext() as live:
        while True:
            records = look()
            if live:
                live.update(draw(records), refresh=True)
            else:
                _show(records, draw, as_json)
            if is_over(records):
                return
            time.sleep(_SECONDS_BETWEEN_LOOKS)
