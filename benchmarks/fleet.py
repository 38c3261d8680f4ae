"""Two workers beside two `vllm serve` behind a cache-aware router."""

import os
from functools import partial
from unittest.mock import patch

import psutil

from benchmarks import loads
from benchmarks.agents import SIXTEEN
from benchmarks.callers import REPORT_CACHED, add_rows, questions
from benchmarks.drivers import Http
from benchmarks.engines import NO_STATS, START_SECONDS, with_cache
from benchmarks.peers.smg import smg
from harness.vllm_serve import vllm_serve

ENGINES = []
ENGINE = with_cache(26, 2048, REPORT_CACHED, NO_STATS)


def run(bench):
    gateway, router = start(bench)

    def compare(label, load, target, **smoke):
        load = partial(load, **smoke if bench.smoke else {})
        figures = bench.measure(partial(load, gateway), partial(load, router), long=True)
        add_rows(bench, label, "smg", figures, target)

    live = partial(questions, callers=3, documents=8, each=12, size=620)
    compare("Two engines, 3 callers on 8 documents", live, 1, each=1)
    compare("Two engines, 16 agents of 8 turns", SIXTEEN, 2, count=2, turns=2)


def start(bench):
    """Each engine gets half of the cores."""
    site, model, flags = bench.site(), ENGINE.model, ENGINE.flags
    threads = max(psutil.cpu_count(logical=False) // 2, 1)
    with patch.dict(os.environ, OMP_NUM_THREADS=str(threads)):
        servers = [bench.own(vllm_serve(model, flags, wait=False)) for _ in range(2)]
        workers = [site.stack.real_worker(model, *flags, wait=False) for _ in range(2)]
    hello = [loads.exactly(4, messages=[loads.message("user", "Hello")])] * 4

    def warm(url, pid):
        http = Http(url, model, pid)
        site.callback(lambda: bench.wait(http.close()))
        bench.wait(http.send_all(hello))
        return http

    for server, worker in zip(servers, workers, strict=True):
        server.wait(START_SECONDS)
        worker.wait_for_phase("ready", START_SECONDS)
        warm(server.url, server.process.pid)
    gateway = site.gateway()
    bench.wait(gateway.send_all(hello))
    return gateway, warm(*bench.own(smg([server.url for server in servers], site.folder)))
