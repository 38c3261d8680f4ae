"""`tokenq status`."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Annotated, TypeVar

import typer
from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from tokenq.cli import storage, tables
from tokenq.cli.common import AsJson, RedisUrl, connect
from tokenq.cli.jobs import for_each, job_of
from tokenq.client import Client
from tokenq_schemas.fleet import ModelStatus
from tokenq_schemas.output import Record
from tokenq_schemas.results import JobInfo

R = TypeVar("R", bound=Record)
_SECONDS_BETWEEN_LOOKS = 1


def status(
    job_ids: Annotated[list[str] | None, typer.Argument(metavar="JOB_ID")] = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Look again each second, until the jobs end or Ctrl-C.")
    ] = False,
    only_storage: Annotated[
        bool, typer.Option("--storage", help="Show only Redis's memory and the archive.")
    ] = False,
    as_json: AsJson = False,
    redis_url: RedisUrl = None,
) -> None:
    """Show jobs and their runs or, with no id, the storage, models, queues and workers."""
    if job_ids and only_storage:
        raise typer.BadParameter("--storage takes no job ids")
    with connect(redis_url) as client:

        def whole(models: Sequence[ModelStatus]) -> RenderableType:
            return Group(storage.draw(storage.look(client)), Text(), tables.fleet(models))

        if only_storage:
            _watch(
                lambda: [storage.look(client)],
                lambda found: storage.draw(*found),
                lambda _: not watch,
                as_json,
            )
        elif not job_ids:
            _watch(client.models, whole, lambda _: not watch, as_json)
        elif watch:
            watched = [job_of(client, job_id) for job_id in job_ids]
            _watch(
                lambda: [job.info() for job in watched],
                tables.stories,
                lambda jobs: all(job.status.ended for job in jobs),
                as_json,
            )
        else:
            _show_jobs(client, job_ids, as_json)


def _show_jobs(client: Client, job_ids: list[str], as_json: bool) -> None:
    found: list[JobInfo] = []
    try:
        for_each(job_ids, lambda job_id: found.append(job_of(client, job_id).info()))
    finally:
        if found:
            tables.show(found, tables.stories, as_json)


def _watch(
    look: Callable[[], list[R]],
    draw: Callable[[Sequence[R]], RenderableType],
    is_over: Callable[[list[R]], bool],
    as_json: bool,
) -> None:
    console, records = tables.console(), look()
    in_place = console.is_interactive and not (as_json or is_over(records))
    with Live(console=console, auto_refresh=False) if in_place else nullcontext() as live:
        while True:
            if live:
                live.update(draw(records), refresh=True)
            else:
                tables.show(records, draw, as_json)
            if is_over(records):
                return
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            records = look()
