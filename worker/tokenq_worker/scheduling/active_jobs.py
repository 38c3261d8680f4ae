"""The jobs that a worker holds, from their claim until Redis has their ending."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from tokenq_store.redis.claims import Claim
from tokenq_store.redis.connection import AsyncStore
from tokenq_worker.jobs.event_buffer import EventBuffer
from tokenq_worker.jobs.job import Job
from tokenq_worker.jobs.pacing import Pacer
from tokenq_worker.jobs.runner import Runner
from tokenq_worker.jobs.writer import Writer
from tokenq_worker.logs import log
from tokenq_worker.scheduling.preemption import make_room, may_displace


class ActiveJobs:
    def __init__(
        self, store: AsyncStore, stream_interval: float, on_release: Callable[[Job], None]
    ) -> None:
        self._on_release = on_release
        self.jobs: dict[tuple[str, str], Job] = {}
        """By job id and fence."""
        self.writer = Writer(store, self.release)
        self._pacer = Pacer(stream_interval, self.writer.notify)
        self.empty = asyncio.Event()
        self.empty.set()
        self._making_room: set[asyncio.Task[None]] = set()

    def start(self, claim: Claim, runner: Runner) -> None:
        job = Job(claim, EventBuffer(claim, self.writer.notify))
        job.buffer.on_delta = self._pacer.offer
        self.jobs[job.buffer.key] = job
        self.empty.clear()
        runner.admission.enter(job)
        job.task = asyncio.create_task(runner.run(job))
        job.task.add_done_callback(lambda _: runner.admission.leave(job))
        job.task.add_done_callback(_free_frames)
        if claim.alone:
            for other in runner.admission.jobs.keys() - {job}:
                other.hand_back("preempted")
        elif may_displace(job, runner.admission):
            task = asyncio.create_task(make_room(job, runner.admission, runner.engine))
            self._making_room.add(task)
            task.add_done_callback(self._making_room.discard)

    def release(self, key: tuple[str, str]) -> None:
        """Let go of a job: its ending is written, or it was ended or taken over elsewhere."""
        job = self.jobs.pop(key, None)
        if job is None:
            return
        job.task.cancel()
        self._on_release(job)
        if job.buffer.pending:  # the write is refused, but its tokens are counted
            self.writer.notify(job.buffer)
        how, detail = job.buffer.ending or ("ended elsewhere", "")
        if how == "hand_back":
            log.info("job handed back", job_id=key[0], reason=detail)
        else:
            log.debug("job released", job_id=key[0], how=how)
        if not self.jobs:
            self.empty.set()

    def checkpoint(self) -> None:
        """Publish what the jobs that do not stream have produced."""
        for job in self.jobs.values():
            if job.buffer.pending:
                self.writer.notify(job.buffer)

    def hand_back_all(self, engine_died: bool) -> None:
        for job in self.jobs.values():
            job.hand_back("engine_died" if engine_died and job.in_engine else "shutdown")


def _free_frames(task: asyncio.Task[None]) -> None:
    """Until it is asked, a cancelled task holds its frames, and they hold the job and the task."""
    with suppress(asyncio.CancelledError):
        task.result()
