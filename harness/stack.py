"""Workers and clients that share one Redis and one key prefix."""

import json
import sys
from pathlib import Path
from secrets import token_hex

from harness.processes import Process, clean_env
from tokenq import AsyncClient, Client

FAKE = "tokenq_worker.engines.fake:load"
MODEL = "scripted"


class Worker(Process):
    def __init__(self, stack, model, flags, settings, environment):
        self.name, self.model, self._stack = f"worker-{token_hex(3)}@test", model, stack
        argv = [sys.executable, "-m", "tokenq_worker", "--model", model, *flags]
        env = stack.env(name=self.name, **settings) | (environment or {})
        super().__init__(argv, stack.folder / f"{self.name}.log", env)

    def report(self):
        """What it last told Redis, or None."""
        workers = (worker for model in self._stack.client.models() for worker in model.workers)
        return next((worker for worker in workers if worker.name == self.name), None)

    def wait_for_phase(self, phase, timeout=60):
        self.wait_for(lambda: getattr(self.report(), "phase", None) == phase, timeout)
        return self


class Archiver(Process):
    def __init__(self, stack, flags, settings):
        self._stack = stack
        argv = [sys.executable, "-m", "tokenq", "archiver", *flags]
        env = stack.env(**{"data_dir": stack.folder} | settings)
        super().__init__(argv, stack.folder / f"archiver-{token_hex(3)}.log", env)

    def is_ready(self):
        reports = getattr(self._stack.client.archive(), "archivers", [])
        return any(r.name.endswith(f":{self.pid}") and not r.problem for r in reports)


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
        return clean_env(
            **{
                f"TOKENQ_{name.upper()}": json.dumps(v) if isinstance(v, dict | list) else v
                for name, v in settings.items()
            }
        )

    def worker(self, *flags, model=MODEL, wait=True, **settings):
        """A real Celery worker with the fake engine. `flags` go to the engine."""
        return self.real_worker(model, *flags, wait=wait, **{"engine": FAKE} | settings)

    def real_worker(self, model, *flags, wait=True, environment=None, **settings):
        worker = self.own(Worker(self, model, flags, settings, environment))
        return worker.wait_for_phase("ready", timeout=400) if wait else worker

    def archiver(self, *flags, wait=True, **settings):
        """With SQLite in the stack's folder, unless it is given a `database_url`."""
        archiver = self.own(Archiver(self, flags, settings))
        if wait:
            archiver.wait_for(archiver.is_ready, timeout=60)
        return archiver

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
