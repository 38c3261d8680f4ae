"""Workers and clients that share one Redis and one key prefix."""

from pathlib import Path
from secrets import token_hex

from harness.processes import clean_env
from tokenq import AsyncClient, Client
from tokenq.dev import parts

MODEL = "scripted"


class Worker(parts.Worker):
    def __init__(self, stack, model, flags, settings, environment):
        self.name, self.model = f"worker-{token_hex(3)}@test", model
        env = stack.env(name=self.name, **settings) | (environment or {})
        log = stack.folder / f"{self.name}.log"
        super().__init__(stack.client, ["--model", model, *flags], log, env)

    def wait_for_phase(self, phase, timeout=60):
        self.wait_for(lambda: getattr(self.report(), "phase", None) == phase, timeout)
        return self


class Stack:
    def __init__(self, url, folder, prefix=None):
        self.url, self.folder = url, Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.prefix = prefix or f"test-{token_hex(4)}"
        self._processes, self._clients = [], []
        self.client = self.new_client()

    def new_client(self, **settings):
        self._clients.append(Client(self.url, prefix=self.prefix, **settings))
        return self._clients[-1]

    def async_client(self, **settings):
        """Use it with `async with`."""
        return AsyncClient(self.url, prefix=self.prefix, **settings)

    def env(self, **settings):
        """The environment for a tokenq program on this stack."""
        settings = {"redis_url": self.url, "prefix": self.prefix} | settings
        return clean_env(**parts.variables(**settings))

    def worker(self, *flags, model=MODEL, wait=True, **settings):
        """With the fake engine, or an `engine` that wraps it. Its text is `expected_text`."""
        fake = ["--fill"] if settings.get("engine") else ["--fake", "--fill"]
        return self.real_worker(model, *fake, *flags, wait=wait, **settings)

    def real_worker(self, model, *flags, wait=True, environment=None, **settings):
        worker = self.own(Worker(self, model, flags, settings, environment))
        return worker.wait_until_ready(timeout=400) if wait else worker

    def archiver(self, *flags, wait=True, **settings):
        """With SQLite in the stack's folder, unless it is given a `database_url`."""
        env = self.env(**{"data_dir": self.folder} | settings)
        log = self.folder / f"archiver-{token_hex(3)}.log"
        archiver = self.own(parts.Archiver(self.client, flags, log, env))
        return archiver.wait_until_ready() if wait else archiver

    def own(self, process):
        """Ends the process when the stack closes."""
        self._processes.append(process)
        return process

    def close(self):
        for process in self._processes:
            process.kill()
        for client in self._clients:
            client.close()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()
