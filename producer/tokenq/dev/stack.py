"""Starts Redis, a worker, Flower and the gateway, watches them, and stops them in order."""

import fcntl
import os
import secrets
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NoReturn, Self

from tokenq.client import Client
from tokenq.dev import local_redis
from tokenq.dev.child import LOOPBACK, Child, claim_port, is_listening
from tokenq.dev.progress import Progress
from tokenq.programs import require
from tokenq_schemas.errors import TokenqError
from tokenq_store.redis.address import Address

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

_WORKER_DEFAULTS = {"TOKENQ_GRACE": "2", "TOKENQ_LOG_FORMAT": "text"}
"""A short grace, as jobs that are handed back go on at the next start."""
_SECONDS_TO_STOP = 30
_SECONDS_BETWEEN_LOOKS = 0.1


class DevStack:
    """Use it in a `with` on the main thread. The block begins once the model is loaded.

    With no `redis_url` it starts a Redis on a free port, and so does a port of 0 for the others.
    """

    client: Client
    redis_url: str

    def __init__(
        self,
        folder: Path,
        *,
        model: str = DEFAULT_MODEL,
        worker_flags: Sequence[str] = (),
        redis_url: str | None = None,
        prefix: str = "tokenq",
        flower_port: int = 0,
        gateway_port: int = 0,
    ) -> None:
        self.folder = folder.expanduser().resolve()
        self.model = model
        self.summary: dict[str, str] = {}
        """Each part, and where to find it."""
        self._worker_flags = worker_flags
        self._wanted_url = redis_url
        self._prefix = prefix
        self._ports = {"flower": flower_port, "gateway": gateway_port}
        self._children: list[Child] = []
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        require("worker")
        with self._cleanup:
            self._end_on_signals()
            self._lock_folder()
            self._claim_ports()
            with Progress() as self._progress:
                self._start_redis()
                self._start_programs()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()

    def watch(self) -> NoReturn:
        """Until a child ends, which raises."""
        while True:
            self._pause()

    def _end_on_signals(self) -> None:
        for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signum != signal.SIGHUP or signal.getsignal(signum) != signal.SIG_IGN:  # nohup
                before = signal.signal(signum, signal.default_int_handler)
                self._cleanup.callback(signal.signal, signum, before)

    def _lock_folder(self) -> None:
        """Two servers writing one Redis data file would destroy it."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = self._cleanup.enter_context((self.folder / "lock").open("w"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TokenqError(
                f"another `tokenq dev` is using {self.folder}: stop it, or give --data-dir"
            ) from None

    def _claim_ports(self) -> None:
        """Before anything starts, so that a mistake is answered at once."""
        for name, port in list(self._ports.items()):
            try:
                require(name)
            except TokenqError as missing:
                self.summary[name.title()] = str(missing)
                del self._ports[name]
            else:
                remedy = f"choose another with --{name}-port"
                self._ports[name] = claim_port(port, name.title(), remedy)

    def _start_redis(self) -> None:
        wanted = self._wanted_url
        if wanted and Address.parse(wanted).is_up():
            self.redis_url, origin = wanted, "already running"
        else:
            server, self.redis_url = local_redis.start(wanted, self.folder)
            self._adopt(server)
            self._wait("Starting Redis", server, Address.parse(self.redis_url).is_up)
            origin = f"data in {self.folder / 'redis'}"
            if wanted and self.redis_url != wanted:
                origin += f"; {Address.parse(wanted).label} did not answer"
        self.summary["Redis"] = f"{Address.parse(self.redis_url).label} ({origin})"
        self.client = self._cleanup.enter_context(Client(self.redis_url, prefix=self._prefix))
        self.client.models()  # raises if Redis refuses us

    def _start_programs(self) -> None:
        worker = self._run("worker", ["--model", self.model, *self._worker_flags], _WORKER_DEFAULTS)
        given = os.environ.get("TOKENQ_FLOWER_PASSWORD")
        password = given or secrets.token_urlsafe(12)
        secret = "the password in TOKENQ_FLOWER_PASSWORD" if given else f"password {password}"
        details = {"flower": f" (user tokenq, {secret})", "gateway": "/v1"}
        servers = {
            port: self._run(
                name,
                ["--host", LOOPBACK, "--port", str(port)],
                {"TOKENQ_FLOWER_PASSWORD": password},
            )
            for name, port in self._ports.items()
        }
        self._wait(f"Loading {self.model}", worker, lambda: self._is_ready(worker))
        for port, server in servers.items():
            self._wait(f"Starting {server.name}", server, partial(is_listening, port))
        for name, port in self._ports.items():
            self.summary[name.title()] = f"http://{LOOPBACK}:{port}{details[name]}"
        self.summary |= {"Model": self.model, "Logs": str(self.folder)}

    def _run(self, command: str, flags: Sequence[str], defaults: dict[str, str]) -> Child:
        env = os.environ | {name: os.environ.get(name) or value for name, value in defaults.items()}
        env |= {"TOKENQ_REDIS_URL": self.redis_url, "TOKENQ_PREFIX": self._prefix}
        env |= {"TOKENQ_MODEL": self.model}
        argv = [sys.executable, "-P", "-m", "tokenq", command, *flags]
        return self._adopt(Child(command.title(), argv, self.folder, env))

    def _adopt(self, child: Child) -> Child:
        self._children.append(child)
        self._cleanup.callback(child.stop, _SECONDS_TO_STOP)
        return child

    def _is_ready(self, worker: Child) -> bool:
        reports = (report for model in self.client.models() for report in model.workers)
        return any(report.pid == worker.pid and report.phase == "ready" for report in reports)

    def _wait(self, doing: str, child: Child, is_done: Callable[[], bool]) -> None:
        while not is_done():
            self._progress.show(doing, child.last_words())
            self._pause()

    def _pause(self) -> None:
        for child in self._children:
            child.check()
        time.sleep(_SECONDS_BETWEEN_LOOKS)
