import json
import sys
from pathlib import Path

import pytest

from harness.processes import Process
from harness.stack import Stack
from tokenq.batch import Batch

TOKENQ = Path(sys.executable).with_name("tokenq")


class Desk:
    """A folder with an input and an output, on a stack."""

    def __init__(self, stack, folder):
        self.stack, self.folder = stack, folder
        self.out = folder / "out.jsonl"
        self.batch = Batch(self.out, stack.client)

    def write(self, name, content):
        """Bytes, text, or a list of objects or lines."""
        if isinstance(content, list):
            content = "".join(f"{r if isinstance(r, str) else json.dumps(r)}\n" for r in content)
        path = self.folder / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def prompts(self, count, word="prompt"):
        prompts = [f"{word} {number}" for number in range(count)]
        return self.write("in.txt", prompts), prompts

    def lines(self, path=None):
        return [json.loads(line) for line in (path or self.out).read_bytes().splitlines()]

    def texts(self):
        return [line["text"] for line in self.lines()]

    def command(self, *arguments, **settings):
        self._commands = getattr(self, "_commands", 0) + 1
        log = self.folder / f"command-{self._commands}.log"
        argv = [TOKENQ, "batch", *arguments]
        return self.stack.own(Process(argv, log, self.stack.env(**settings)))

    def completed(self):
        """Jobs that workers have run to their end."""
        return sum(model.counts.get("completed", 0) for model in self.stack.client.models())

    def waiting(self):
        return sum(model.queues["batch"].depth for model in self.stack.client.models())

    def jobs_in_redis(self):
        store, _ = self.stack.client._link()
        return store.redis.keys(f"{self.stack.prefix}:job:batch-*")

    def close(self):
        if Path(f"{self.out}.tokenq/ledger.db").exists() and self.batch.status().state == "running":
            self.batch.cancel()


@pytest.fixture(scope="session")
def batch_stack(redis_server, tmp_path_factory):
    """A worker that only these tests use, so that they can count its jobs."""
    with Stack(redis_server.url, tmp_path_factory.mktemp("batch")) as stack:
        stack.worker("--step", "0.001")
        yield stack


@pytest.fixture
def desk_on(tmp_path):
    desks = []

    def desk_on(stack):
        desks.append(Desk(stack, tmp_path))
        return desks[-1]

    yield desk_on
    for desk in desks:
        desk.close()


@pytest.fixture
def desk(batch_stack, desk_on):
    return desk_on(batch_stack)


@pytest.fixture
def idle(stack, desk_on):
    """With a model and no worker."""
    stack.client.register_model("scripted")
    return desk_on(stack)
