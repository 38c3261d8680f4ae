"""Kills the engine's processes when the worker ends, however it ends.

vLLM's children outlive a killed parent. So each carries a mark in its environment, and this file
runs as a small program that waits for its standard input to close and then kills what is marked.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from pathlib import Path

import psutil

MARK = "TOKENQ_ENGINE_SCRATCH"
"""Holds the path of the engine's scratch folder, which no other engine shares."""

_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}


class Reaper:
    def __init__(self) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="tokenq-"))
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, self.scratch],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )

    @contextmanager
    def adopting(self) -> Iterator[None]:
        """Mark the processes that this thread starts, and all of theirs.

        They also inherit deafness to Ctrl-C and SIGTERM, which terminals and service managers send
        to every process of a worker: the engine has to keep running while the worker drains.
        """
        # Left unmarked, it frees the engine's shared memory and then exits by itself.
        resource_tracker.ensure_running()
        os.environ["SPT_NOENV"] = "1"  # or setting a process title overwrites the mark
        marks = {MARK: str(self.scratch)}
        if "VLLM_RPC_BASE_PATH" not in os.environ:
            marks["VLLM_RPC_BASE_PATH"] = str(self.scratch)  # sockets that only this user can open
        os.environ.update(marks)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            for name in marks:
                os.environ.pop(name, None)

    def kill(self) -> None:
        _kill_marked(str(self.scratch))

    def reap(self) -> None:
        """Kill them, clean up and end the reaper."""
        self._process.communicate()
        self.kill()  # in case something killed the reaper


def _kill_marked(scratch: str) -> bool:
    found = False
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get(MARK) == scratch:
                process.kill()
                found = True
    return found


def _main(scratch: str) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    sys.stdin.read()
    for sweep in range(20):  # at least two: a child that was just forked shows no mark yet
        if not _kill_marked(scratch) and sweep:
            break
        time.sleep(0.1)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    _main(sys.argv[1])
