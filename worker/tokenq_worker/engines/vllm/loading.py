"""Starts an engine without holding up the event loop."""

import asyncio
import gc
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, TypeVar

from tokenq_worker.engines.protocol import BadEngineFlags, Engine
from tokenq_worker.engines.vllm import logs
from tokenq_worker.engines.vllm.defaults import default_environment
from tokenq_worker.engines.vllm.reaper import Reaper

if TYPE_CHECKING:
    from tokenq_worker.engines.vllm.adapter import VllmEngine

T = TypeVar("T")


async def load(model: str, flags: Sequence[str]) -> Engine:
    """Start `model` with `flags` as on the command line of `vllm serve`, and warm it up."""
    os.environ.update(default_environment())
    logs.install()
    reaper = Reaper()
    errors = reaper.scratch / logs.LOADING
    errors.touch()
    starting = _in_daemon_thread(lambda: _start(model, flags, reaper))
    try:
        engine = await asyncio.wrap_future(starting)
        await engine.warm_up()
    except asyncio.CancelledError:
        # The thread cannot be stopped, and may yet start a process, so the reaper has to stay.
        reaper.kill()
        starting.add_done_callback(lambda _: _in_daemon_thread(reaper.reap))
        raise
    except Exception as error:
        # What went wrong in a child reaches this process only as "initialization failed".
        cause = next(iter(errors.read_text().splitlines()), logs.one_line(error))
        await asyncio.to_thread(reaper.reap)
        if isinstance(error, BadEngineFlags):
            raise
        raise BadEngineFlags(f"vLLM cannot start {model}: {cause}") from error
    errors.unlink()
    return engine


def _start(model: str, flags: Sequence[str], reaper: Reaper) -> "VllmEngine":
    with reaper.adopting():
        try:
            from tokenq_worker.engines.vllm.adapter import VllmEngine
            from tokenq_worker.engines.vllm.backend import Backend
            from tokenq_worker.engines.vllm.flags import parse_flags
        except ModuleNotFoundError as error:
            raise BadEngineFlags(f"{error}: install tokenq[gpu] or tokenq[cpu]") from error
        engine = VllmEngine(Backend(parse_flags(model, flags), reaper.scratch), reaper)
    gc.freeze()  # or each full collection would stop the loop to walk all that vLLM imported
    return engine


def _in_daemon_thread(work: Callable[[], T]) -> Future[T]:
    """Not in a pool, whose threads a process that is told to exit would wait for."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)
        except SystemExit:
            outcome.set_exception(BadEngineFlags("vLLM exited instead of starting"))

    threading.Thread(target=run, name="tokenq-load", daemon=True).start()
    return outcome
