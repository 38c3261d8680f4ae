"""A throwaway Redis, archiver, gateway and fake workers, for one run of tests."""

import os
import secrets
import shutil
import socket
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Self

import httpx

from tokenq.client import Client
from tokenq.dev import local_redis
from tokenq.dev.child import LOOPBACK, Child, wait_until
from tokenq.dev.parts import Archiver, Gateway, Part, Worker, variables
from tokenq.programs import require
from tokenq.testing.script import Script
from tokenq_schemas.errors import JobNotFound, TokenqError
from tokenq_schemas.replies import FAKE_MODEL
from tokenq_schemas.requests import Request, parse_request
from tokenq_store.redis import jobs, tenants
from tokenq_store.redis.address import Address

_PATIENCE = 5
"""Seconds after which a reset starts afresh instead."""


def client_variables(url: str) -> dict[str, str]:
    """What points the libraries for OpenAI's and Anthropic's APIs at a gateway with no keys."""
    return {
        **dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), f"{url}/v1"),
        **dict.fromkeys(("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"), url),
        **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), "unused"),
    }


class FakeStack(Script):
    """Its addresses are fixed from the start, but nothing runs until `start`. Use it in a `with`.

    The first of `models` is the default, and may be among those of another kind. `worker_flags`
    are those of `tokenq worker --fake`.
    """

    def __init__(
        self,
        models: Sequence[str] = (FAKE_MODEL,),
        embedding_models: Sequence[str] = (),
        worker_flags: Sequence[str] = (),
        rerank_models: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.model = (*models, *embedding_models, *rerank_models)[0]
        models = [name for name in models if name not in (*embedding_models, *rerank_models)]
        self._workers = [
            ["--model", names[0], *(f"--alias={name}" for name in names[1:]), *flags, *worker_flags]
            for names, flags in (
                (models, []),
                (embedding_models, ["--embed"]),
                (rerank_models, ["--rerank"]),
            )
            if names
        ]
        self._running, self._lasting = ExitStack(), ExitStack()
        self._children: list[Child] = []
        self._gateway: Gateway | None = None
        self._redis_port, self._gateway_port = (self._hold_port() for _ in range(2))
        self.redis_url = f"redis://:{secrets.token_hex(8)}@{LOOPBACK}:{self._redis_port}/0"
        self.url = f"http://{LOOPBACK}:{self._gateway_port}"
        """The gateway's, without `/v1`."""
        self._folder = Path(self._lasting.enter_context(tempfile.TemporaryDirectory("-tokenq")))
        self._script = self._lasting.enter_context(self.serving())
        self.client = Client(self.redis_url, prefix="tokenq", model=self.model)
        self._lasting.enter_context(self.client)
        self._http = httpx.Client(base_url=self.url, trust_env=False, verify=False)
        self._lasting.enter_context(self._http)
        self._models: set[str] = set()

    @property
    def environment(self) -> dict[str, str]:
        """The variables that point tokenq's, OpenAI's and Anthropic's clients at it."""
        own = variables(redis_url=self.redis_url, prefix="tokenq", model=self.model)
        storage = variables(data_dir=self._folder / "data", database_url="")
        return own | storage | client_variables(self.url)

    @property
    def submitted(self) -> list[Request]:
        """The request of each job since the last reset, oldest first, with `job_id` and `model`."""
        found = {}
        for info in self.client.jobs():
            with suppress(JobNotFound):
                if fields := self.client.job(info.job_id).request():
                    request = parse_request(fields | {"job_id": info.job_id, "model": info.model})
                    found[request.job_id] = info.created_at, request
        deleted = {job_id: (seen.at, seen.request) for job_id, seen in self._seen.copy().items()}
        return [request for _, request in sorted((deleted | found).values(), key=lambda x: x[0])]

    def start(self, *, gateway: bool = False) -> None:
        """Starts what is not running yet."""
        try:
            if not self._children:
                for part in self._start_fleet():
                    part.wait_until_ready()
                self._models = self._model_names()
            if gateway and not self._gateway:
                require("gateway")
                log = self._folder / "gateway.log"
                self._gateway = Gateway(self.client, self._gateway_port, log, self._env())
                self._adopt(self._gateway)
                self._gateway.wait_until_ready()
        except BaseException:
            self._stop()
            raise

    def reset(self) -> None:
        """Removes all that a test has left. If that is more than jobs, it starts afresh."""
        is_empty = False
        with suppress(TokenqError, httpx.HTTPError):  # a part has just died
            if self._children and self._has_only_jobs() and self._delete_jobs():
                for model in self.client.models():
                    if model.paused:
                        self.client.resume_model(model.name)
                is_empty = True
        if not is_empty:
            self._stop()
        self.clear()

    def restart(self) -> None:
        """Starts afresh at the same addresses, which also sets the counts of usage to zero."""
        had_gateway = self._gateway is not None
        self._stop()
        self.start(gateway=had_gateway)

    def close(self) -> None:
        self._stop()
        self._lasting.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _hold_port(self) -> int:
        """Bound but not listening, which keeps it from all but a server that asks for it."""
        holder = self._lasting.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((LOOPBACK, 0))
        return int(holder.getsockname()[1])

    def _start_fleet(self) -> list[Part]:
        require("worker")
        require("archiver")
        (data := self._folder / "data").mkdir()
        self._running.callback(shutil.rmtree, data)
        server, _ = local_redis.start(self.redis_url, data, local_redis.default_memory())
        self._adopt(server)
        server.wait_for(Address.parse(self.redis_url).is_up)
        env = self._env()
        parts: list[Part] = [Archiver(self.client, [], data / "archiver.log", env)]
        self._adopt(parts[0])
        for number, flags in enumerate(self._workers):
            flags = ["--fake", f"--script={self._script}", *flags]
            parts.append(Worker(self.client, flags, data / f"worker-{number}.log", env))
            self._adopt(parts[-1])
        return parts

    def _env(self) -> dict[str, str]:
        others = {name: text for name, text in os.environ.items() if not name.startswith("TOKENQ_")}
        others["TMPDIR"] = str(self._folder / "data")  # a part that is killed cannot clean up
        return others | self.environment | variables(keep_requests=True, log_format="text")

    def _adopt(self, child: Child) -> None:
        self._children.append(child)
        self._running.callback(child.kill)

    def _stop(self) -> None:
        self._running.close()
        self._children, self._gateway = [], None

    def _delete_jobs(self) -> bool:
        """Returns whether none is left. An app's thread may go on submitting."""
        ids = [info.job_id for info in self.client.jobs()]
        self.client.run(jobs.withdraw(ids, "waiting"))
        running = partial(self.client.jobs, status="running")
        with suppress(TimeoutError):
            # Or a job on its way to the engine might take a reply of the next test.
            wait_until(lambda: all(job.job_id in self._seen for job in running()), _PATIENCE)
            self.client.run(jobs.delete(ids))
            return wait_until(lambda: not self.client.jobs_page(limit=1).jobs, _PATIENCE)
        return False

    def _model_names(self) -> set[str]:
        return {name for model in self.client.models() for name in (model.name, *model.aliases)}

    def _has_only_jobs(self) -> bool:
        if not all(child.alive for child in self._children):
            return False
        if not all(part.is_ready() for part in self._children if isinstance(part, Worker)):
            return False
        if self.client.tenants() or self.client.run(tenants.find("")).is_keyed:
            return False
        if self._gateway and any(map(self._lists_some, ("files", "batches"))):
            return False
        return self._model_names() == self._models

    def _lists_some(self, what: str) -> bool:
        return bool(self._http.get(f"/v1/{what}?limit=1").raise_for_status().json()["data"])
