"""Runs work on users' schemas and images in child processes, where it can be bounded and stopped.

A few bytes of either can take minutes, gigabytes or the whole stack, inside native code.
"""

import resource
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import TypeVar, TypeVarTuple

import psutil
from anyio import BrokenWorkerProcess, CapacityLimiter, to_process

from tokenq_schemas.errors import InvalidRequest

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

QUICK_PROCESSES = 2
_STACK_BYTES = 2**20  # less than a thread of the engine has, so that what passes here fits there


@dataclass(frozen=True, slots=True)
class Budget:
    quick_seconds: float
    seconds: float
    """Of CPU time."""
    memory: int
    complaint: str
    """About what takes more."""


class Subprocesses:
    """Work that turns out not to be quick starts again in a line of its own."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.finished = 0
        """Tries that have ended, however they did."""
        self._lines = [
            (CapacityLimiter(QUICK_PROCESSES), budget.quick_seconds),
            (CapacityLimiter(1), budget.seconds),
        ]

    async def run(self, field: str, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Cancelling it kills the process."""
        for limiter, seconds in self._lines:
            try:
                bounds = seconds, self._budget.memory
                return await to_process.run_sync(
                    _bounded, *bounds, work, arguments, cancellable=True, limiter=limiter
                )
            except BrokenWorkerProcess:
                continue
            finally:
                self.finished += 1
        raise InvalidRequest(f"{field}: {self._budget.complaint}")


def _bounded(
    seconds: float, memory: int, work: Callable[[*Arguments], T], arguments: tuple[*Arguments]
) -> T:
    with suppress(ValueError):  # a lower limit is in force
        _, hard = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (_memory_at_start() + memory, hard))
    signal.setitimer(signal.ITIMER_PROF, seconds)  # counts CPU time, and its signal kills
    try:
        return _thread().submit(work, *arguments).result()
    except (RecursionError, MemoryError):
        raise BrokenWorkerProcess from None
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


@cache
def _memory_at_start() -> int:
    return psutil.Process().memory_info().vms


@cache
def _thread() -> ThreadPoolExecutor:
    """Also sets up the child."""
    for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signum, signal.SIG_IGN)  # it ends when the worker closes its input
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.stack_size(_STACK_BYTES)
    return ThreadPoolExecutor(1)
