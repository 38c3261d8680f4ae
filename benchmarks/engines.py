"""Starts workers and `vllm serve` with the same flags, and shares them among benchmarks."""

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from benchmarks import loads
from benchmarks.drivers import Http, Queue
from harness.gateway import Gateway
from harness.models import CHAT_FLAGS, CHAT_MODEL, TINY_FLAGS
from harness.redis_server import RedisServer
from harness.stack import Stack
from harness.vllm_serve import vllm_serve

TOKENQ = str(Path(sys.executable).with_name("tokenq"))
START_SECONDS = 400
NO_STATS = "--disable-log-stats"


class Engine(NamedTuple):
    model: str
    flags: tuple[str, ...]
    kind: str = "generate"


REAL = Engine(CHAT_MODEL, (*CHAT_FLAGS,))
ONE_LAYER = Engine(
    CHAT_MODEL,
    (*TINY_FLAGS, "--max-model-len=4096", "--max-num-seqs=256", f"--kv-cache-memory-bytes={2**28}"),
)
BLOCK, CACHE_BLOCKS = 128, 12


def with_cache(blocks, context, *flags):
    return Engine(
        CHAT_MODEL,
        (
            *(f"--max-model-len={context}", "--max-num-seqs=32", "--max-num-batched-tokens=2048"),
            *("--enable-prefix-caching", f"--block-size={BLOCK}"),
            f"--num-gpu-blocks-override={blocks + 1}",  # vLLM keeps one for itself
            *flags,
        ),
    )


SMALL_CACHE = with_cache(CACHE_BLOCKS, 1024)


class Site(ExitStack):
    """A Redis of its own, so that its CPU time and memory are one side's alone."""

    def __init__(self, bench, *redis_options):
        super().__init__()
        bench.folder.mkdir(exist_ok=True)
        self._bench, self.folder = bench, Path(tempfile.mkdtemp(dir=bench.folder))
        data = self.enter_context(tempfile.TemporaryDirectory())
        self.server = RedisServer(data, "--appendfsync", "everysec", *redis_options)
        self.callback(self.server.kill)
        self.redis_pid = self.server.process.pid
        self.stack = self.enter_context(Stack(self.server.url, self.folder, "tokenq"))
        self.client = self.stack.client
        self.queue = Queue(self.stack.async_client())
        self.callback(lambda: bench.wait(self.queue.client.close()))

    def gateway(self):
        """Starts one, and returns its driver."""
        process, [model] = Gateway(self.stack), self.client.models()
        http = Http(process.url, model.name, process.pid)
        self.callback(lambda: self._bench.wait(http.close()))
        return http


class Engines:
    def __init__(self, bench):
        self._bench = bench
        self._sites, self._servers, self._owners = {}, {}, {}

    def worker(self, engine):
        """A site whose `worker` has the engine loaded and warm."""
        site = self._start_worker(engine)
        site.worker.wait_for_phase("ready", START_SECONDS)
        self._warm_up(site.queue, engine)
        return site

    def pair(self, engine):
        """That site and a driver for `vllm serve`. They load side by side."""
        self._start_worker(engine)
        if engine not in self._servers:
            owner = self._owners[engine]
            server = owner.enter_context(vllm_serve(engine.model, [*engine.flags, NO_STATS]))
            http = self._servers[engine] = Http(server.url, engine.model, server.process.pid)
            owner.callback(lambda: self._bench.wait(http.close()))
            self._warm_up(http, engine)
        return self.worker(engine), self._servers[engine]

    def keep_only(self, engines):
        for engine in self._owners.keys() - set(engines):
            self._owners.pop(engine).close()
            self._sites.pop(engine, None)
            self._servers.pop(engine, None)

    def _start_worker(self, engine):
        if engine not in self._sites:
            owner = self._owners.setdefault(engine, ExitStack())
            site = self._sites[engine] = owner.enter_context(Site(self._bench))
            site.worker = site.stack.real_worker(engine.model, *engine.flags, NO_STATS, wait=False)
        return self._sites[engine]

    def _warm_up(self, driver, engine):
        chat = loads.exactly(4, messages=[loads.message("user", "Hello")])
        if engine.kind != "rerank":  # whose benchmark has a first round of its own
            request = {"input": "Hello"} if engine.kind == "embed" else chat
            self._bench.wait(driver.send_all([request] * 4))
