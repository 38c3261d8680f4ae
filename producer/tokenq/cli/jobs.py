"""Commands on jobs that exist."""

import json
from collections.abc import Callable, Iterable
from typing import Annotated, TypeVar

import typer

from tokenq.cli.common import AsJson, RedisUrl, connect
from tokenq.cli.exits import Exit, explain
from tokenq.cli.output import print_result, print_stream
from tokenq.cli.waiting import note_missing_workers
from tokenq.client import Client, Job
from tokenq.terminal import note, write, write_json
from tokenq_schemas.errors import NoWorker, RedisUnavailable, TokenqError
from tokenq_store.redis import namespaces

T = TypeVar("T")
JobIds = Annotated[list[str], typer.Argument(metavar="JOB_ID", show_default=False)]
Timeout = Annotated[
    float | None,
    typer.Option(
        min=0, max=1e9, metavar="SECONDS", help="Give up after this long; the job goes on."
    ),
]


def stream(
    job_id: Annotated[str, typer.Argument(metavar="JOB_ID")],
    after: Annotated[
        int, typer.Option(min=0, metavar="SEQ", help="The cursor, or seq, of the last event seen.")
    ] = 0,
    timeout: Timeout = None,
    as_json: AsJson = False,
    redis_url: RedisUrl = None,
) -> None:
    """Print a job's output as it is generated, or with --json its events.

    The timeout is for each event.
    """
    with connect(redis_url) as client:
        job = job_of(client, job_id)
        note_missing_workers(client, [job])
        print_stream(job, after, timeout, as_json)


def result(
    job_ids: JobIds, timeout: Timeout = None, as_json: AsJson = False, redis_url: RedisUrl = None
) -> None:
    """Wait for jobs to end and print their output, or with --json all that is known of them."""
    with connect(redis_url) as client:

        def fetch(job_id: str) -> None:
            job = job_of(client, job_id)
            note_missing_workers(client, [job])
            [ended] = client.results([job], timeout)
            print_result(ended, as_json)

        for_each(job_ids, fetch)


def stop(job_ids: JobIds, as_json: AsJson = False, redis_url: RedisUrl = None) -> None:
    """End jobs now and keep their output. Prints the state in which each ended."""
    _change(connect(redis_url), job_ids, as_json, "status", Job.stop)


def cancel(job_ids: JobIds, as_json: AsJson = False, redis_url: RedisUrl = None) -> None:
    """End jobs now and discard their output. Prints the state in which each ended."""
    _change(connect(redis_url), job_ids, as_json, "status", Job.cancel)


def delete(job_ids: JobIds, as_json: AsJson = False, redis_url: RedisUrl = None) -> None:
    """Remove jobs from Redis and the archive, and cancel those that have not ended."""

    def remove(job: Job) -> str:
        job.delete()
        return "deleted"

    _change(connect(redis_url), job_ids, as_json, "status", remove)


def retry(job_ids: JobIds, as_json: AsJson = False, redis_url: RedisUrl = None) -> None:
    """Submit failed jobs again, and print the new ids. Asking twice gives the same new job."""
    client = connect(redis_url)

    def again(job: Job) -> str:
        new_job = job.retry()
        note_missing_workers(client, [new_job])
        return new_job.id

    _change(client, job_ids, as_json, "new_job_id", again)


def _change(
    client: Client, job_ids: list[str], as_json: bool, name: str, change: Callable[[Job], str]
) -> None:
    def report(job_id: str) -> None:
        outcome = change(job_of(client, job_id))
        if as_json:
            write_json(json.dumps({"job_id": job_id, name: outcome}))
        else:
            write(f"{outcome}\n")

    with client:
        for_each(job_ids, report)


def job_of(client: Client, job_id: str) -> Job:
    """Also by the id that a gateway with keys gave out."""
    return client.job(client.run(namespaces.whole_id(client.job(job_id).id)))


def for_each(items: Iterable[T], act: Callable[[T], None]) -> None:
    """One job's error holds up no other. The first decides the exit code."""
    first = Exit.OK
    for item in items:
        try:
            act(item)
        except (RedisUnavailable, NoWorker):  # each of the rest would wait for the same
            raise
        except TokenqError as error:
            code, message = explain(error)
            note(message)
            first = first or code
    if first:
        raise typer.Exit(first)
