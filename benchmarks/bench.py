"""What every benchmark is given: repeats, seeds, sizes, engines, and a place for its rows."""

import asyncio
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from inspect import isawaitable
from random import Random

import psutil
import uvloop

from benchmarks.engines import Engines, Site
from benchmarks.rows import Row


class Bench(ExitStack):
    def __init__(self, folder, seed, repeats, smoke):
        super().__init__()
        self.folder, self.seed, self.repeats, self.smoke = folder, seed, repeats, smoke
        self.wait = self.enter_context(asyncio.Runner(loop_factory=uvloop.new_event_loop)).run
        """Runs a coroutine on the one loop that all clients use."""
        self.engines = Engines(self)
        self.callback(self.engines.keep_only, ())

    @contextmanager
    def one_benchmark(self):
        """Gives the list that its rows go to, and ends what it came to `own`."""
        self._rows = []
        with ExitStack() as self._owned:
            yield self._rows

    def own(self, context):
        return self._owned.enter_context(context)

    def site(self, *redis_options):
        """An empty Redis for this benchmark alone."""
        return self.own(Site(self, *redis_options))

    def child(self, **environment):
        """A process to call functions in, for a peer whose imports are slow or CPU time counts."""
        context = multiprocessing.get_context("spawn")
        return self.own(ProcessPoolExecutor(1, context, _set_environment, (environment,)))

    def size(self, full, smoke):
        return smoke if self.smoke else full

    def measure(self, *sides, long=False, level=False):
        """For each side, the figures that it returned when called with a seeded `Random`.

        The sides take turns, in an order that flips, and get equal seeds in each repeat. A first
        round warms them up, unless they are `long`; those get two thirds of the repeats. Sides that
        should be `level` get three times as many, as one run's noise is as large as their margin.
        """
        repeats = max(2 * self.repeats // 3, 1) if long else self.repeats
        repeats *= 3 if level and not self.smoke else 1
        figures = [[] for _ in sides]
        turns = list(zip(sides, figures, strict=True))
        for repeat in range(0 if long else -1, repeats):
            for side, results in turns[::-1] if repeat % 2 else turns:
                result = side(Random(f"{self.seed} {len(self._rows)} {repeat}"))
                result = self.wait(result) if isawaitable(result) else result
                if repeat >= 0:
                    results.append(result)
        return figures

    def add(self, label, unit, ours, peer_name="", peer=(), **fields):
        row = Row(label=label, unit=unit, ours=ours, peer_name=peer_name, peer=peer, **fields)
        self._rows.append(row)
        print(" | ".join(filter(None, row.cells().values())), flush=True)


def _set_environment(environment):
    os.environ.update(environment)


class Meter:
    """The wall time of a block, and the CPU time that some processes spent during it."""

    def __init__(self, *pids):
        self._processes = [psutil.Process(pid) for pid in pids]

    def __enter__(self):
        self._cpu_before, self._began = self._cpu(), time.perf_counter()
        return self

    def __exit__(self, *exc_info):
        self.seconds = time.perf_counter() - self._began
        self.cpu_us = (self._cpu() - self._cpu_before) * 1e6

    def _cpu(self):
        """Without their children, which is where vLLM's engine core is."""
        return sum(sum(process.cpu_times()[:2]) for process in self._processes)
