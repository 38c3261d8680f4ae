"""Telling the person why a job may not start soon."""

from collections.abc import Iterable

from tokenq.client import Client, Job
from tokenq.terminal import note


def note_missing_workers(client: Client, jobs: Iterable[Job]) -> None:
    waiting = {info.model for job in jobs if not (info := job.info()).status.ended}
    for model in client.models() if waiting else ():
        phases = {worker.phase for worker in model.workers}
        if waiting.isdisjoint([model.name, *model.aliases]):
            continue
        if model.paused:
            note(f"{model.name} is paused, so its jobs wait until `tokenq resume {model.name}`")
        elif "ready" in phases:
            continue
        elif "loading" in phases:
            note(f"the worker for {model.name} is still loading")
        else:
            note(
                f"no worker is up for {model.name}, so its jobs wait: start one with"
                f" `tokenq worker --model {model.name}`"
            )
