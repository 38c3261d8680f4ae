"""Starts each part of the stack, watches them, and stops them in order."""

import fcntl
import os
import secrets
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn, Self, TypeVar

from tokenq.client import Client
from tokenq.dev import local_redis
from tokenq.dev.child import LOOPBACK, Child, claim_port
from tokenq.dev.parts import Archiver, Environment, Flower, Gateway, Server, Worker, variables
from tokenq.dev.progress import Progress
from tokenq.programs import WRONG_DATABASE, require
from tokenq.terminal import note, size
from tokenq_schemas.errors import TokenqError
from tokenq_store.redis.address import Address, is_loopback

C = TypeVar("C", bound=Child)

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

_USUAL_PREFIX = "tokenq"
_WORKER_DEFAULTS = {"TOKENQ_GRACE": "2", "TOKENQ_LOG_FORMAT": "text"}
"""A short grace, as jobs that are handed back go on at the next start."""
_SECONDS_TO_STOP = 30
_SECONDS_BETWEEN_LOOKS = 0.02


def _is_on_this_machine(redis_url: str) -> bool:
    address = Address.parse(redis_url)
    hosts = [host for host, _ in address.sentinels] or [address.options.get("host", LOOPBACK)]
    return all(map(is_loopback, hosts))


class DevStack:
    """Use it in a `with` on the main thread. The block begins once the model is loaded.

    Unless it `joins` the Redis at `redis_url` it starts one: there, or with no URL on a free port.
    A port of 0 picks a free one for the others.
    With no `database_url` the archive is in `folder`, whatever the environment says.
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
        joins: bool = False,
        redis_memory: int | None = None,
        prefix: str = _USUAL_PREFIX,
        archiver: bool = True,
        database_url: str | None = None,
        flower_port: int = 0,
        gateway_port: int = 0,
    ) -> None:
        self.folder = folder.expanduser().resolve()
        self.model = model
        self.summary: dict[str, str] = {}
        """Each part, and where to find it."""
        self._worker_flags = worker_flags
        self._wanted_url, self._owns_redis = redis_url, not joins
        self._redis_memory = redis_memory or local_redis.default_memory()
        self._prefix = prefix
        self._wants_archiver = archiver
        self._database_url = database_url
        # A database holds one prefix.
        self._data_dir = self.folder / ("" if prefix == _USUAL_PREFIX else f"prefix-{prefix}")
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
            self._check_children()
            time.sleep(10 * _SECONDS_BETWEEN_LOOKS)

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
        if wanted and not self._owns_redis:
            self.redis_url, origin = wanted, "already running"
        else:
            self._new_log("redis")
            server, self.redis_url = local_redis.start(wanted, self.folder, self._redis_memory)
            self._adopt(server)
            self._wait("Starting Redis", server, Address.parse(self.redis_url).is_up)
            origin = f"data in {self.folder / 'redis'}, up to {size(self._redis_memory)}"
            if wanted and self.redis_url != wanted:
                origin += f"; {Address.parse(wanted).label} did not answer"
        self.summary["Redis"] = f"{Address.parse(self.redis_url).label} ({origin})"
        self.client = self._cleanup.enter_context(Client(self.redis_url, prefix=self._prefix))
        self.client.models()  # raises if Redis refuses us

    def _start_programs(self) -> None:
        may_have_archive = self._database_url or (self._data_dir / "archive").exists()
        archiver = self._start_archiver()  # first, so that it stops after the worker
        flags, env = ["--model", self.model, *self._worker_flags], self._env(_WORKER_DEFAULTS)
        worker = self._adopt(Worker(self.client, flags, self._new_log("worker"), env))
        given = os.environ.get("TOKENQ_FLOWER_PASSWORD")
        password = given or secrets.token_urlsafe(12)
        secret = "the password in TOKENQ_FLOWER_PASSWORD" if given else f"password {password}"
        env = self._env({"TOKENQ_FLOWER_PASSWORD": password})
        servers = self._start_server(Flower, env, f" (user tokenq, {secret})")
        if archiver and may_have_archive:  # a new Redis must know of it before it takes a job
            self._wait_for_archiver(archiver)
        servers += self._start_server(Gateway, self._env({}), "/v1")
        if archiver and not may_have_archive:
            self._wait_for_archiver(archiver)
        self._wait(f"Loading {self.model}", worker, worker.is_ready)
        for server in servers:
            self._wait(f"Starting {server.label}", server, server.is_ready)
        self.summary |= {"Model": self.model, "Logs": str(self.folder)}

    def _start_server(self, kind: type[Server], env: Environment, detail: str) -> list[Server]:
        """None if it is not installed."""
        if (port := self._ports.get(kind.command)) is None:
            return []
        server = self._adopt(kind(self.client, port, self._new_log(kind.command), env))
        self.summary[server.label] = server.url + detail
        return [server]

    def _start_archiver(self) -> Archiver | None:
        if not self._wants_archiver:
            self.summary["Archive"] = "no archiver was started"
            return None
        if not (self._database_url or _is_on_this_machine(self.redis_url)):
            # Or a whole fleet's results would move to this folder.
            self.summary["Archive"] = "no archiver was started, as Redis is on another machine"
            return None
        try:
            require("archiver")
        except TokenqError as missing:
            self.summary["Archive"] = f"results stay in Redis, as {missing}"
            return None
        if not self._owns_redis and self.client.archive() is None:
            self._cleanup.callback(self._forget_unused_archive)
        return self._adopt(Archiver(self.client, [], self._new_log("archiver"), self._env({})))

    def _forget_unused_archive(self) -> None:
        """So that a start that came to nothing does not tie the user's Redis to this folder."""
        with suppress(TokenqError), Client(self.redis_url, prefix=self._prefix) as client:
            if (status := client.archive()) and not (status.stored or status.deletes):
                client.forget_archive()

    def _wait_for_archiver(self, archiver: Archiver) -> None:
        self._wait(
            "Starting the archiver",
            archiver,
            lambda: archiver not in self._children or archiver.is_ready(),
        )
        if archiver in self._children:
            local = f"SQLite in {self._data_dir / 'archive'}"
            self.summary["Archive"] = "at TOKENQ_DATABASE_URL" if self._database_url else local
        else:
            self.summary["Archive"] = (
                f"no archiver: the database is not this fleet's; see {archiver.log_path}"
            )

    def _env(self, defaults: dict[str, str]) -> Environment:
        env = os.environ | {name: os.environ.get(name) or value for name, value in defaults.items()}
        return env | variables(
            redis_url=self.redis_url,
            prefix=self._prefix,
            model=self.model,
            database_url=self._database_url or "",
            data_dir=self._data_dir,
        )

    def _new_log(self, name: str) -> Path:
        (path := self.folder / f"{name}.log").write_bytes(b"")
        return path

    def _adopt(self, child: C) -> C:
        self._children.append(child)
        self._cleanup.callback(child.stop, _SECONDS_TO_STOP)
        return child

    def _wait(self, doing: str, child: Child, is_done: Callable[[], bool]) -> None:
        self._progress.show(doing, "")
        while not is_done():
            self._progress.show(doing, child.last_words())
            self._check_children()
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def _check_children(self) -> None:
        for child in list(self._children):
            if child.alive:
                continue
            if (child.label, child.popen.returncode) != ("Archiver", WRONG_DATABASE):
                child.check()
            # That is mended through Redis, so the rest must go on.
            self._children.remove(child)
            note(f"going on with no archiver, as {child.last_words().removeprefix('tokenq: ')}")
