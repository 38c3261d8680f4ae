"""The kinds of file that a batch reads and writes."""

from importlib import import_module
from typing import Any

from tokenq.batch.errors import BadFile
from tokenq.programs import require
from tokenq_schemas.errors import TokenqError


def load(module: str) -> Any:
    """One that needs the `tables` extra."""
    try:
        require("support for Parquet, Excel and data frames")
    except TokenqError as error:
        raise BadFile(str(error)) from None
    return import_module(f"{__name__}.{module}")
