"""Child processes for tests and benchmarks, and waiting on conditions."""

import os
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, timeout=30, what=None):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what or condition}")
        time.sleep(0.01)
    return value


def is_running(process):
    """For a psutil.Process. A zombie that nobody has reaped does not count."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def clean_env(**extra):
    """This environment, less the developer's tokenq settings; the repository is importable."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("TOKENQ_")}
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # or each child compiles the source again
    return env | {"PYTHONPATH": str(ROOT)} | {name: str(value) for name, value in extra.items()}


class Process:
    """A child in a process group of its own, with its output in a file."""

    def __init__(self, argv, log_path, env=None):
        self.log_path = Path(log_path)
        with self.log_path.open("ab") as log:
            self.popen = subprocess.Popen(
                [str(part) for part in argv],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=env or clean_env(),
                start_new_session=True,
            )
        self.pid = self.popen.pid

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    @property
    def alive(self):
        return self.popen.poll() is None

    def signal(self, signum):
        self.popen.send_signal(signum)

    def wait(self, timeout=30):
        return self.popen.wait(timeout)

    def wait_for(self, condition, timeout=30):
        """Like wait_until, but fails at once, with the log, if the process ends first."""

        def check():
            value = condition()
            assert value or self.alive, f"exited with {self.popen.returncode}:\n{self.log[-4000:]}"
            return value

        return wait_until(check, timeout, f"process {self.pid}; see {self.log_path}")

    def kill(self):
        """Ends it and its descendants."""
        if self.alive:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self.popen.wait()
