"""Child processes for tests and benchmarks, and waiting on conditions."""

import os
from pathlib import Path

import psutil

from tokenq.dev.child import Child, free_port, wait_until

__all__ = ["ROOT", "Process", "clean_env", "free_port", "is_running", "wait_until"]

ROOT = Path(__file__).parents[1]
SETTINGS = ("TOKENQ_", "OTEL_")


def is_running(process):
    """For a psutil.Process. A zombie that nobody has reaped does not count."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def clean_env(**extra):
    """This environment, less the developer's own settings; the repository is importable."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(SETTINGS)}
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # or each child compiles the source again
    return env | {"PYTHONPATH": str(ROOT)} | {name: str(value) for name, value in extra.items()}


class Process(Child):
    """Any program, by default in the clean environment."""

    def __init__(self, argv, log_path, env=None):
        super().__init__("the process", argv, Path(log_path), env or clean_env())
