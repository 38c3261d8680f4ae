"""tokenq's own programs as children, and how to tell that each is ready."""

import json
import signal
import socket
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import ClassVar, Self

from tokenq.client import Client
from tokenq.dev.child import LOOPBACK, Child, is_listening
from tokenq.programs import command_of
from tokenq_schemas.fleet import WorkerReport

Environment = Mapping[str, str]


def variables(**settings: object) -> dict[str, str]:
    """Settings as their `TOKENQ_*` variables."""
    return {
        f"TOKENQ_{name.upper()}": json.dumps(value)
        if isinstance(value, dict | list)
        else str(value)
        for name, value in settings.items()
    }


class Part(Child):
    """`client` is on the Redis and the prefix that `env` names."""

    command: ClassVar[str]
    when_orphaned: ClassVar[int] = signal.SIGKILL

    def __init__(
        self, client: Client, flags: Iterable[object], log: Path, env: Environment
    ) -> None:
        self._client = client
        argv = [*command_of(self.command), *flags]
        super().__init__(self.command.title(), argv, log, env, self.when_orphaned)

    def is_ready(self) -> bool:
        raise NotImplementedError

    def wait_until_ready(self, timeout: float = 60) -> Self:
        self.wait_for(self.is_ready, timeout)
        return self


class Worker(Part):
    command = "worker"

    def report(self) -> WorkerReport | None:
        """What it last told Redis."""
        reports = (report for model in self._client.models() for report in model.workers)
        return next((report for report in reports if report.pid == self.pid), None)

    def is_ready(self) -> bool:
        return getattr(self.report(), "phase", None) == "ready"


class Archiver(Part):
    command = "archiver"
    when_orphaned = signal.SIGTERM

    def is_ready(self) -> bool:
        name, status = f"{socket.gethostname()}:{self.pid}", self._client.archive()
        return bool(status and any(a.name == name and not a.problem for a in status.archivers))


class Server(Part):
    def __init__(self, client: Client, port: int, log: Path, env: Environment) -> None:
        self.port, self.url = port, f"http://{LOOPBACK}:{port}"
        super().__init__(client, ["--host", LOOPBACK, "--port", port], log, env)

    def is_ready(self) -> bool:
        return is_listening(self.port)


class Gateway(Server):
    command = "gateway"


class Flower(Server):
    command = "flower"
