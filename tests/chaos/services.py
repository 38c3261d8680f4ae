"""What runs beside the workers of a chaos run, the faults done to it, and its supervisor."""

import signal
import sys
import time
from functools import partial

from harness.gateway import Gateway
from harness.processes import Process, free_port
from tests.support.webhooks import Receiver

FAULTS = (
    "kill_archiver", "kill_both_archivers", "freeze_archiver", "kill_postgres",
    "kill_gateway", "kill_endpoint",
)  # fmt: skip
_LONGEST_OUTAGE = 2


class _Service:
    def __init__(self, start):
        self.start, self.process = start, start()
        self.back_at = None
        """When its fault is over."""


class Services:
    """Two archivers on PostgreSQL, a gateway and a webhook endpoint."""

    def __init__(self, stack, postgres):
        self.surprises = []
        self.database_url = postgres.new_database()
        self.journal = stack.folder / "webhooks.jsonl"
        self._postgres, self._postgres_back_at = postgres, None
        gateway_port, endpoint_port = free_port(), free_port()
        self.gateway_url = f"http://127.0.0.1:{gateway_port}"
        self.worker_settings = {
            "webhooks": {"app": f"http://127.0.0.1:{endpoint_port}/"},
            "webhook_secret": Receiver.secret,
        }
        argv = [sys.executable, "-m", "tests.chaos.endpoint", endpoint_port, self.journal]
        database = {"database_url": self.database_url}
        archiver = partial(stack.archiver, wait=False, batch_lease=1.5, **database)
        self._archivers = [_Service(archiver), _Service(archiver)]
        self._endpoint = _Service(lambda: stack.own(Process(argv, stack.folder / "endpoint.log")))
        self._gateway = _Service(partial(Gateway, stack, gateway_port, **database))
        self._all = [*self._archivers, self._endpoint, self._gateway]

    def supervise(self):
        now = time.monotonic()
        if self._postgres_back_at and self._postgres_back_at < now:
            self._postgres.start()
            self._postgres_back_at = None
        for service in self._all:
            if service.back_at and service.back_at > now:
                continue
            if not service.process.alive:
                self._judge_exit(service, [-signal.SIGKILL] if service.back_at else [])
                service.process = service.start()
            elif service.back_at:
                service.process.signal(signal.SIGCONT)
            service.back_at = None

    def are_up(self):
        is_faulty = self._postgres_back_at or any(service.back_at for service in self._all)
        return not is_faulty and all(one.process.is_ready() for one in self._archivers)

    def strike(self, fault, choice, length):
        """The outage goes on while the next faults strike."""
        until = time.monotonic() + _LONGEST_OUTAGE * length
        archiver = self._archivers[int(choice * 2)]
        if fault == "kill_postgres":
            self._postgres.kill()
            self._postgres_back_at = until
        elif fault == "freeze_archiver":
            archiver.process.signal(signal.SIGSTOP)
            archiver.back_at = until
        else:
            victims = {
                "kill_archiver": [archiver],
                "kill_both_archivers": self._archivers,
                "kill_gateway": [self._gateway],
                "kill_endpoint": [self._endpoint],
            }
            for service in victims[fault]:
                service.process.kill()
                service.back_at = until

    def shut_down(self):
        for service in self._all:
            service.process.signal(signal.SIGTERM)
        for service in self._all:
            service.process.wait(60)
            self._judge_exit(service, [0] if service in self._archivers else [0, -signal.SIGTERM])

    def _judge_exit(self, service, expected):
        process = service.process
        code, log = process.popen.returncode, process.log
        # The endpoint prints a traceback for each request that a killed worker broke off.
        has_bug = service is not self._endpoint and ("Traceback" in log or " it met " in log)
        if code not in expected or has_bug:
            self.surprises.append(f"{process.log_path.name} exited with {code}: {log[-500:]}")
