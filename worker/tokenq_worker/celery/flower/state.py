"""What Flower remembers of jobs and workers.

The scripts that change a job's state send its task events (announce.lua), and its record in Redis
makes up for events that Flower missed.
"""

import time
from copy import copy
from typing import Any

from celery import states
from flower.events import EventsState

from tokenq_schemas.events import State
from tokenq_schemas.results import JobInfo
from tokenq_store.redis.keys import TASK_NAME

_NO_WORKER = "queue@"
"""Starts the host name in the events of a job that no worker has held, as Celery needs one."""

_TASK_STATES = {
    State.QUEUED: (states.PENDING, states.RETRY),
    State.RUNNING: (states.STARTED,),
    State.COMPLETED: (states.SUCCESS,),
    State.STOPPED: (states.SUCCESS,),
    State.FAILED: (states.FAILURE,),
    State.CANCELLED: (states.REVOKED,),
    State.EXPIRED: (states.REVOKED,),
}


def with_time_so_far(task: Any) -> Any:
    """A running task as it is shown."""
    if task.state == states.STARTED and task.started:
        task = copy(task)
        task.runtime = max(time.time() - task.started, 0)
    return task


class JobsState(EventsState):  # type: ignore[misc]
    def event(self, event: dict[str, Any]) -> None:
        if not event["type"].startswith("task-"):
            super().event(event)
            return
        job_id, host = event["uuid"], event["hostname"]
        if event["type"] == "task-sent":
            self.forget(job_id)  # an id can be used again once its job is gone
        worker = self.workers.data.get(host)
        heartbeats = list(worker.heartbeats) if worker else []
        if (known := self.tasks.data.get(job_id)) and not known.started:
            known.received = None  # or the metrics would take it for one that a worker has held
        super().event(event)
        task = self.tasks[job_id]
        # The list sorts by this, so a waiting job needs it too.
        task.received = task.sent or task.received or event["timestamp"]
        if worker := self.workers.data.get(host):
            worker.heartbeats[:] = heartbeats  # Redis also speaks of dead workers' jobs
        if host.startswith(_NO_WORKER):
            self.workers.pop(host, None)
            task.worker = None
            self.search_engine.upsert(task)

    def clear_dead_workers(self) -> None:
        """Or each would keep the count of active tasks from its last heartbeat."""
        for name, worker in self.workers.data.items():
            if worker.active and not worker.alive:
                worker.active = 0
                self.metrics.observe_worker(name, {"type": "worker-heartbeat", "active": 0})
                self.metrics.observe_worker(name, {"type": "worker-offline"})

    def forget(self, job_id: str) -> None:
        if self.tasks.data.pop(job_id, None):
            self.search_engine.remove(job_id)

    def state_of(self, job_id: str) -> str | None:
        task = self.tasks.data.get(job_id)
        return str(task.state) if task else None

    def is_unfinished(self, job_id: str) -> bool:
        task = self.tasks.data.get(job_id)
        return bool(task and task.name == TASK_NAME and not task.ready)

    def correct(self, job: JobInfo) -> None:
        """Make the job's task agree with its record."""
        if self.state_of(job.job_id) in _TASK_STATES[job.status]:
            return
        if job.job_id not in self.tasks:
            self.event(
                {
                    "type": "task-sent",
                    "uuid": job.job_id,
                    "hostname": _NO_WORKER,
                    "timestamp": job.created_at,
                    "local_received": time.time(),
                    "clock": 0,
                    "name": TASK_NAME,
                    "args": "()",
                    "kwargs": f"model={job.model}, priority={job.priority}",
                }
            )
        task, waited, total = self.tasks[job.job_id], job.timings.queue, job.timings.total
        task.state = _TASK_STATES[job.status][0]
        task.result = job.status.value if job.status.ended else None
        task.exception = job.error.code if job.error else None
        task.received = task.sent = job.created_at
        if job.runs:
            task.worker, _ = self.get_or_create_worker(job.runs[-1].worker)
        if waited is not None:
            task.started = job.created_at + waited
            task.runtime = None if total is None else total - waited
        self.search_engine.upsert(task)
