"""The programs of the worker package, which this one starts and never imports."""

import os
import sys
from importlib.util import find_spec
from typing import NoReturn

from tokenq_schemas.errors import TokenqError

PROGRAMS = {"worker": "tokenq_worker", "flower": "tokenq_worker.celery.flower.main"}

WRONG_DATABASE = 9
"""The exit code of an archiver whose database is not the fleet's."""

# Part: the modules by which to tell that it is there, and the extra to ask for.
_EXTRAS = {
    "worker": (("celery", "structlog"), "[gpu], [cpu] or [fake]"),
    "flower": (("celery", "flower"), "[flower]"),
    "gateway": (("fastapi", "jwt", "python_multipart", "uvicorn"), "[gateway]"),
    "archiver": (("alembic", "psycopg", "sqlalchemy"), "[archive]"),
    "support for Parquet, Excel and data frames": (
        ("openpyxl", "pyarrow", "xlsxwriter"),
        "[tables]",
    ),
}


def require(part: str) -> None:
    """Raises, saying what to install, if an extra is missing."""
    modules, name = _EXTRAS[part]
    if not all(map(find_spec, modules)):
        raise TokenqError(
            f"the {part} is not installed: install tokenq again with the extra {name}, as its"
            " docs/install.md shows"
        )


def command_of(name: str) -> list[str]:
    """What runs `tokenq NAME` with this Python."""
    module = [PROGRAMS[name]] if name in PROGRAMS else ["tokenq", name]
    return [sys.executable, "-P", "-m", *module]


def become(program: str, arguments: list[str]) -> NoReturn:
    require(program)
    os.execv(sys.executable, [*command_of(program), *arguments])
