"""Jobs and the fleet as tables. Every cell is plain text, never Rich markup."""

import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar

from pydantic import BaseModel
from rich.console import Console, Group, OverflowMethod, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tokenq.terminal import one_line, write_json
from tokenq_schemas.events import State
from tokenq_schemas.fleet import ModelStatus, QueueStatus, WorkerReport
from tokenq_schemas.requests import PRIORITIES
from tokenq_schemas.results import JobInfo, Run

if TYPE_CHECKING:
    from tokenq_schemas.openai.batches import BatchObject

R = TypeVar("R", bound=BaseModel)
_COLOURS = {
    **dict.fromkeys(("completed", "stopped", "ready"), "green"),
    **dict.fromkeys(("running", "in_progress", "loading", "draining"), "yellow"),
    **dict.fromkeys(("failed", "expired", "hung", "dead"), "red"),
}
_NEVER_WRAPPED = 100_000


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit with the code of a failed job


def console() -> Console:
    return _Console(width=None if sys.stdout.isatty() else _NEVER_WRAPPED)


def show(records: list[R], draw: Callable[[Sequence[R]], RenderableType], as_json: bool) -> None:
    if as_json:
        for record in records:
            write_json(record.model_dump_json())
    else:
        console().print(draw(records))


def jobs(infos: Sequence[JobInfo]) -> RenderableType:
    """For a list: a line for each job, and the runs of only those that have moved."""
    return _jobs(infos, [job for job in infos if any(run.moved for run in job.runs)], "ellipsis")


def stories(infos: Sequence[JobInfo]) -> RenderableType:
    return _jobs(infos, [job for job in infos if job.runs], "fold")


def _jobs(
    infos: Sequence[JobInfo], told: Sequence[JobInfo], long_model: OverflowMethod
) -> RenderableType:
    headers = ["Job", "State", "Model", "Age", "Waited", "Ran", "Tries", "Tenant"]
    count = len(headers) - (not any(job.tenant for job in infos))
    listed = table(headers[:count], (_job_row(job)[:count] for job in infos))
    listed.columns[2].overflow = long_model
    errors = [
        Text(one_line(f"{job.job_id}: {job.error.code}: {job.error.message}"))
        for job in infos
        if job.error
    ]
    runs = [part for job in told for part in (Text(), *_runs(job))]
    return Group(listed, *runs, *([Text(), *errors] if errors else []))


def _runs(job: JobInfo) -> Iterable[RenderableType]:
    yield Text(one_line(job.job_id), "bold")
    rows = (_run_row(run, job.status) for run in job.runs)
    yield Padding.indent(table(["Run", "Worker", "Started", "Ran", "Then"], rows), 2)


def _run_row(run: Run, status: State) -> list[object]:
    started = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(run.started_at))
    ran = duration((run.ended_at or time.time()) - run.started_at)
    return [run.number, run.worker, started, ran, run.moved or (status if run.ended_at else "-")]


def _job_row(job: JobInfo) -> list[object]:
    age, waited, total = time.time() - job.created_at, job.timings.queue, job.timings.total
    so_far = age if total is None else total
    ran = None if waited is None else so_far - waited
    times = (age, so_far if waited is None else waited, ran)
    return [
        job.job_id,
        job.status,
        job.model,
        *map(duration, times),
        job.attempts,
        job.tenant or "-",
    ]


def batches(found: Sequence["BatchObject"]) -> RenderableType:
    return table(["Batch", "State", "Input", "Age", "Rows", "Done", "Failed"], map(_batch, found))


def _batch(batch: "BatchObject") -> list[object]:
    counts, age = batch.request_counts, duration(time.time() - batch.created_at)
    rows = (f"{count:,}" for count in (counts.total, counts.completed, counts.failed))
    return [batch.id, batch.status, (batch.metadata or {}).get("input", batch.endpoint), age, *rows]


def fleet(models: Sequence[ModelStatus]) -> RenderableType:
    if not models:
        return Text("No model is registered: start one with `tokenq dev` or `tokenq worker`.")
    parts: list[RenderableType] = []
    for model in models:
        parts += [Text(), *_model(model)]
    return Group(*parts[1:])


def _model(model: ModelStatus) -> Iterable[RenderableType]:
    facts = [model.kind or "never loaded", *(f"also {alias}" for alias in model.aliases)]
    yield Text.assemble((one_line(model.name), "bold"), "  ", one_line(", ".join(facts)))
    if model.paused:
        yield Text(f"  Paused  until `tokenq resume {one_line(model.name)}`", style="yellow")
    yield Text("  Queued  " + ", ".join(_queue(name, model.queues[name]) for name in PRIORITIES))
    ended = {name: n for name, n in sorted(model.counts.items()) if name in tuple(State)}
    handed_back = {name: n for name, n in sorted(model.counts.items()) if name not in ended}
    for label, counts in (("Ended ", ended), ("Moved ", handed_back)):
        if counts:
            listed = ", ".join(f"{count:,} {name}" for name, count in counts.items())
            yield Text(f"  {label}  {one_line(listed)}")
    if not model.workers:
        yield Text("  No worker is up.", style="red")
        return
    headers = ["Worker", "State", "Jobs", "Slots", "Tokens/s", "Up"]
    yield Padding.indent(table(headers, map(_worker_row, model.workers)), 2)


def _worker_row(worker: WorkerReport) -> list[object]:
    rate, up = f"{worker.tokens_per_second:,.0f}", duration(time.time() - worker.started_at)
    return [worker.name, worker.phase, worker.jobs, worker.slots or "-", rate, up]


def _queue(priority: str, queue: QueueStatus) -> str:
    oldest = f" (oldest {duration(queue.oldest_age)})" if queue.depth else ""
    return f"{queue.depth:,} {priority}{oldest}"


def table(headers: list[str], rows: Iterable[Sequence[object]]) -> Table:
    drawn = Table(box=None, pad_edge=False, header_style="dim")
    for header in headers:
        # An id that is folded cannot be copied.
        drawn.add_column(header, overflow="fold", no_wrap=header in ("Job", "State"))
    for row in rows:
        cells = [Text(one_line(str(cell))) for cell in row]
        for header, cell in zip(headers, cells, strict=True):
            if header in ("State", "Then"):
                cell.stylize(_COLOURS.get(cell.plain, ""))
        drawn.add_row(*cells)
    return drawn


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f}{unit}"
    return f"{max(seconds, 0):.1f}s"
