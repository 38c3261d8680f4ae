"""A program that the stack or a test starts, the ports that it listens on, and waiting for it."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from tokenq_schemas.errors import TokenqError

T = TypeVar("T")

LOOPBACK = "127.0.0.1"
_WRAPPER = Path(__file__).with_name("end_with_parent.py")
_TAIL_BYTES = 4096


class Child:
    """Its output is added to a log. It has its own session, so Ctrl-C reaches only the parent."""

    def __init__(
        self,
        label: str,
        argv: Iterable[object],
        log_path: Path,
        env: Mapping[str, str] | None = None,
        when_orphaned: int = signal.SIGKILL,
    ) -> None:
        self.label, self.log_path = label, log_path
        if threading.current_thread() is not threading.main_thread():
            when_orphaned = 0  # Linux would send the signal when this thread ends
        wrapper = [sys.executable, "-I", "-S", _WRAPPER, os.getpid(), int(when_orphaned)]
        with log_path.open("ab") as log:
            self.popen = subprocess.Popen(
                [str(word) for word in (*wrapper, *argv)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=env,
                start_new_session=True,
            )
        self.pid = self.popen.pid

    @property
    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def last_words(self) -> str:
        with self.log_path.open("rb") as log:
            log.seek(max(self.log_path.stat().st_size - _TAIL_BYTES, 0))
            lines = log.read().decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else ""

    @property
    def alive(self) -> bool:
        return self.popen.poll() is None

    def check(self) -> None:
        """Raises if it has ended."""
        if (code := self.popen.poll()) is None:
            return
        if code < 0:
            how = f"was killed by signal {-code} ({signal.strsignal(-code)})"
        else:
            how = f"exited with code {code}: {self.last_words():.500}"
        raise TokenqError(f"{self.label} {how} (its log is {self.log_path})")

    def wait_for(self, condition: Callable[[], T | None], timeout: float = 30) -> T:
        """Like `wait_until`, but fails at once, with the log, if the program ends first."""

        def look() -> T | None:
            if not (value := condition()):
                try:
                    self.check()
                except TokenqError as error:
                    error.add_note(self.log[-_TAIL_BYTES:])
                    raise
            return value

        return wait_until(look, timeout, f"{self.label}; see {self.log_path}")

    def signal(self, signum: int) -> None:
        self.popen.send_signal(signum)

    def wait(self, timeout: float = 30) -> int:
        return self.popen.wait(timeout)

    def stop(self, seconds: float) -> None:
        """Asks first, and kills it after `seconds` or at a second Ctrl-C."""
        self.popen.terminate()
        try:
            with suppress(subprocess.TimeoutExpired):
                self.wait(seconds)
        finally:
            self.kill()

    def kill(self) -> None:
        """Ends it and what it started."""
        if self.alive:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self.popen.wait()


def wait_until(condition: Callable[[], T | None], timeout: float = 30, what: object = None) -> T:
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what or condition}")
        time.sleep(0.01)
    return value


def free_port() -> int:
    return claim_port(0, "a server", "close some connections")


def claim_port(port: int, user: str, remedy: str) -> int:
    """The port if it is free, or for 0 any that is."""
    try:
        with socket.create_server((LOOPBACK, port)) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        reason = os.strerror(error.errno or 0).lower()
        raise TokenqError(f"{user} cannot have port {port} ({reason}): {remedy}") from None


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((LOOPBACK, port)) == 0
