"""Celery's remote control and heartbeat, answered from the jobs that the service holds."""

import os
import time
from collections.abc import Callable
from typing import Any

from celery import Task, signals
from celery.worker import control, state
from kombu.utils.functional import maybe_list

from tokenq_store.redis import tasks
from tokenq_store.redis.keys import TASK_NAME
from tokenq_worker.celery.service_thread import ServiceThread
from tokenq_worker.jobs.job import Job
from tokenq_worker.service import Service

_INAPPLICABLE = "pool_grow", "pool_shrink", "pool_restart", "autoscale", "rate_limit", "time_limit"


class _Request:
    """A job, as Celery keeps a running task."""

    task = Task

    def __init__(self, job: Job, service: Service) -> None:
        self.id = job.claim.job_id
        self._job, self._service = job, service

    def info(self, safe: bool = False) -> dict[str, Any]:
        queue = self._service.store.keys.queue(self._service.model)
        return {
            "id": self.id,
            "name": TASK_NAME,
            "type": TASK_NAME,
            "args": [],
            "kwargs": {},
            "hostname": self._service.settings.name,
            "time_start": time.time() - time.monotonic() + self._job.claimed_at,
            "acknowledged": True,
            "delivery_info": {"exchange": "", "routing_key": queue},
            "worker_pid": os.getpid(),
        }


def install_commands(thread: ServiceThread) -> None:
    service = thread.service

    def show_jobs(**_: Any) -> None:
        """On Celery's thread and only when it looks, so a job costs it nothing."""
        requests = [_Request(job, service) for job in list(service.active.jobs.values())]
        state.requests.clear()
        state.requests.update((request.id, request) for request in requests)
        state.active_requests.clear()
        state.active_requests.update(state.requests.values())
        state.total_count[TASK_NAME] = state.all_total_count[0] = service.intake.claimed

    def with_jobs(command: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **options: Any) -> Any:
            show_jobs()
            return command(*args, **options)

        return run

    def revoke(_: Any, task_id: str | list[str], **options: Any) -> Any:
        ids = [str(one) for one in maybe_list(task_id) or []]
        thread.submit(service.store.run(tasks.revoke(ids))).result()
        return control.ok(f"cancelled {len(ids)} jobs, unless they had ended")

    def refuse(_: Any, **options: Any) -> Any:
        return control.nok("a tokenq worker takes its model's jobs until it is shut down")

    def inapplicable(_: Any, **options: Any) -> Any:
        return control.nok("a tokenq worker has no pool; limit its jobs or their tenants instead")

    def stats(celery: Any, **options: Any) -> Any:
        """Celery's own are of its idle pool, and of a connection whose options hold passwords."""
        return celery.consumer.controller.stats() | {
            "broker": {"transport": "redis", "hostname": service.store.address.label},
            "pool": {"implementation": "tokenq", "max-concurrency": service.slots},
            "prefetch_count": 0,
        }

    signals.heartbeat_sent.connect(show_jobs, weak=False)
    commands = control.Panel.data
    commands["stats"] = stats
    commands.update(dict.fromkeys(_INAPPLICABLE, inapplicable))
    for name in ("active", "dump_active", "query_task", "stats"):
        commands[name] = with_jobs(commands[name])
    commands["revoke"] = commands["terminate"] = revoke
    commands["add_consumer"] = commands["cancel_consumer"] = refuse
    commands["registered"] = commands["dump_tasks"] = lambda _, **options: [TASK_NAME]
