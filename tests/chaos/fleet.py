"""The workers and the Redis of a chaos run, the faults done to them, and their supervisor."""

import signal
import subprocess
import time
from collections import Counter
from itertools import count

import psutil

from harness.processes import is_running
from tests.chaos.batches import ALIAS
from tests.chaos.services import FAULTS as SERVICE_FAULTS

LEASE = 1.5
FAULTS = (
    "kill_worker", "freeze_worker", "terminate_worker", "kill_engine",
    "kill_redis", "freeze_redis", "drop_connections", *SERVICE_FAULTS,
)  # fmt: skip


class Fleet:
    def __init__(self, stack, server, services, size, engine, rng):
        self.faults = Counter()
        self.surprises = []
        """Workers that left when they should not have, or not as they should have."""
        self._stack, self._server, self._engine, self._rng = stack, server, engine, rng
        self._services = services
        self._numbers = count()
        self._processes = []
        self._workers = [self._start() for _ in range(size)]

    def wait_for(self, condition, timeout):
        """Goes on supervising. Returns the condition's value, true or not."""
        deadline = time.monotonic() + timeout
        while not (value := self._supervise() or condition()) and time.monotonic() < deadline:
            time.sleep(0.05)
        return value

    def ready(self):
        """The workers that take jobs and have no fault, with their numbers of jobs."""
        reports = {w.name: w for model in self._stack.client.models() for w in model.workers}
        return {
            worker: reports[worker.name].jobs
            for worker in self._workers
            if getattr(reports.get(worker.name), "phase", None) == "ready"
            and worker.exit_code is None
            and worker.thaw_at is None
        }

    def strike(self, fault):
        # A fault that meets no running job proves little.
        busy = self.wait_for(lambda: [w for w, jobs in self.ready().items() if jobs], 2)
        candidates = busy or list(self.wait_for(self.ready, 120))
        choice, length = self._rng.random(), self._rng.random()
        if fault in SERVICE_FAULTS:
            self._services.strike(fault, choice, length)
        else:
            getattr(self, f"_{fault}")(candidates[int(choice * len(candidates))], length)
        self.faults[fault] += 1

    def shut_down(self):
        """Returns the ids of processes that are still there."""
        self.wait_for(lambda: len(self.ready()) == len(self._workers), 120)
        for worker in self._workers:
            self._terminate_worker(worker, 0)
        for worker in self._workers:
            try:
                worker.wait(60)
            except subprocess.TimeoutExpired:
                continue
            self._judge_exit(worker)
        return [process.pid for process in self._processes if is_running(process)]

    def _start(self):
        doom = self._stack.folder / f"doom-{next(self._numbers)}"
        worker = self._stack.worker(
            *("--step", "0.01", "--slots", "48", "--die-when", doom, "--alias", ALIAS),
            wait=False,
            engine=self._engine,
            lease=LEASE,
            grace=0.3,
            **self._services.worker_settings,
        )
        worker.doom, worker.exit_code, worker.thaw_at = doom, None, None
        self._processes.append(psutil.Process(worker.pid))
        return worker

    def _supervise(self):
        self._services.supervise()
        for position, worker in enumerate(self._workers):
            if worker.thaw_at and worker.thaw_at < time.monotonic():
                worker.signal(signal.SIGCONT)
                worker.thaw_at = None
            if not worker.alive:
                self._judge_exit(worker)
                self._workers[position] = self._start()

    def _judge_exit(self, worker):
        code, log = worker.popen.returncode, worker.log
        started_in_an_outage = '"loading"' not in log and "does not answer" in log
        if "Traceback" in log or not (code == worker.exit_code or started_in_an_outage):
            self.surprises.append(f"{worker.name} exited with {code}: {log[-500:]}")

    def _doom(self, worker, exit_code):
        worker.exit_code = exit_code
        self._processes += psutil.Process(worker.pid).children(recursive=True)

    def _kill_worker(self, worker, length):
        self._doom(worker, -signal.SIGKILL)
        worker.signal(signal.SIGKILL)

    def _terminate_worker(self, worker, length):
        self._doom(worker, 0)
        worker.signal(signal.SIGTERM)

    def _kill_engine(self, worker, length):
        self._doom(worker, 1)
        worker.doom.touch()

    def _freeze_worker(self, worker, length):
        """For longer than its lease, so that it wakes to find its jobs taken."""
        worker.signal(signal.SIGSTOP)
        worker.thaw_at = time.monotonic() + LEASE * (1.1 + length)

    def _kill_redis(self, worker, length):
        self._server.kill()
        time.sleep(length)
        self._server.start()

    def _freeze_redis(self, worker, length):
        with self._server.frozen():
            time.sleep(LEASE * 1.5 * length)

    def _drop_connections(self, worker, length):
        self._server.drop_connections()
