"""One program of the stack, and the ports that such programs listen on."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from tokenq_schemas.errors import TokenqError

LOOPBACK = "127.0.0.1"
_WRAPPER = Path(__file__).with_name("end_with_parent.py")
_TAIL_BYTES = 4096


class Child:
    """Its output goes to a log file. It has its own session, so Ctrl-C reaches only the parent."""

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        folder: Path,
        env: Mapping[str, str] | None = None,
        when_orphaned: signal.Signals = signal.SIGKILL,
    ) -> None:
        self.name = name
        self.log = folder / f"{name.lower()}.log"
        wrapper = [sys.executable, "-I", "-S", str(_WRAPPER), str(os.getpid()), str(when_orphaned)]
        self.log.write_bytes(b"")
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                [*wrapper, *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=env,
                start_new_session=True,
            )
        self.pid = self._process.pid

    def last_words(self) -> str:
        with self.log.open("rb") as log:
            log.seek(max(self.log.stat().st_size - _TAIL_BYTES, 0))
            lines = log.read().decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else ""

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    def check(self) -> None:
        """Raises if it has ended."""
        if (code := self.exit_code) is None:
            return
        if code < 0:
            how = f"was killed by signal {-code} ({signal.strsignal(-code)})"
        else:
            how = f"exited with code {code}: {self.last_words():.500}"
        raise TokenqError(f"{self.name} {how} (its log is {self.log})")

    def stop(self, seconds: float) -> None:
        """Asks first. After `seconds`, or at a second Ctrl-C, kills it and what it started."""
        self._process.terminate()
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(seconds)
        finally:
            if self._process.poll() is None:
                os.killpg(self.pid, signal.SIGKILL)
                self._process.wait()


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
