"""The programs of the worker package, which this one starts and never imports."""

import os
import sys
from importlib.util import find_spec
from typing import NoReturn

from tokenq_schemas.errors import TokenqError

PROGRAMS = {"worker": "tokenq_worker", "flower": "tokenq_worker.flower"}

# Extra: the modules by which to tell that it is there, and how to get it.
_EXTRAS = {
    "worker": (("celery", "structlog"), "'tokenq[gpu]' (or 'tokenq[cpu]' with no NVIDIA GPU)"),
    "flower": (("celery", "flower"), "'tokenq[flower]'"),
    "gateway": (("fastapi", "sse_starlette", "uvicorn"), "'tokenq[gateway]'"),
}


def require(extra: str) -> None:
    """Raises, with the command that installs it, if an extra is missing."""
    modules, package = _EXTRAS[extra]
    if not all(map(find_spec, modules)):
        raise TokenqError(f"the {extra} is not installed: run pip install {package}")


def become(program: str, arguments: list[str]) -> NoReturn:
    require(program)
    os.execv(sys.executable, [sys.executable, "-m", PROGRAMS[program], *arguments])
