"""Runs work on users' schemas in child processes, where it can be bounded and stopped.

A few bytes of schema can take minutes, gigabytes or the whole stack, inside native code.
"""

import resource
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import TypeVar, TypeVarTuple

import psutil
from anyio import BrokenWorkerProcess, CapacityLimiter, to_process

from tokenq_schemas import limits
from tokenq_schemas.errors import InvalidRequest

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

QUICK_PROCESSES = 2
_QUICK_SECONDS = 0.25
_STACK_BYTES = 2**20  # less than a thread of the engine has, so that what passes here fits there


class Subprocesses:
    """Work that turns out not to be quick starts again in a line of its own."""

    def __init__(self) -> None:
        self.finished = 0
        """Tries that have ended, however they did."""
        self._lines = [
            (CapacityLimiter(QUICK_PROCESSES), _QUICK_SECONDS),
            (CapacityLimiter(1), limits.MAX_GRAMMAR_SECONDS),
        ]

    async def run(self, field: str, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Cancelling it kills the process."""
        for limiter, seconds in self._lines:
            try:
                return await to_process.run_sync(
                    _bounded, seconds, work, arguments, cancellable=True, limiter=limiter
                )
            except BrokenWorkerProcess:
                continue
            finally:
                self.finished += 1
        raise InvalidRequest(
            f"{field}: is too complex: it takes over {limits.MAX_GRAMMAR_SECONDS} s or"
            f" {limits.MAX_GRAMMAR_BYTES} bytes to compile or check, or its $refs nest too deeply"
        )


def _bounded(seconds: float, work: Callable[[*Arguments], T], arguments: tuple[*Arguments]) -> T:
    signal.setitimer(signal.ITIMER_PROF, seconds)  # counts CPU time, and its signal kills
    try:
        return _thread().submit(work, *arguments).result()
    except (RecursionError, MemoryError):
        raise BrokenWorkerProcess from None
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


@cache
def _thread() -> ThreadPoolExecutor:
    """Also sets up the child."""
    for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signum, signal.SIG_IGN)  # it ends when the worker closes its input
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    most = psutil.Process().memory_info().vms + limits.MAX_GRAMMAR_BYTES
    with suppress(ValueError):  # a lower limit is already in force
        resource.setrlimit(resource.RLIMIT_AS, (most, most))
    threading.stack_size(_STACK_BYTES)
    return ThreadPoolExecutor(1)
