"""vLLM's log, in every one of its processes, without prompts and outputs.

vLLM quotes requests and outputs in crash dumps, parser errors and exception messages. So once the
engine has loaded, a record keeps only what stands in vLLM's source: its template, the place and
the traceback. While it loads there is no job yet, and the operator needs the details.
"""

import io
import logging
import multiprocessing
import os
import sys
import traceback
from contextlib import suppress
from pathlib import Path

from tokenq_worker.engines.vllm.reaper import MARK

LOADING = "loading"
"""A file in the scratch folder that exists until the engine has loaded, and collects its errors."""


def install() -> None:
    os.environ.setdefault("VLLM_LOGGING_CONFIG_PATH", str(Path(__file__).with_name("logging.json")))
    # vLLM reads that file only after its imports, which already log.
    logger = logging.getLogger("vllm")
    logger.handlers, logger.propagate = [DiscreetHandler()], False


class DiscreetHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__(os.environ.get("VLLM_LOGGING_LEVEL", "ERROR").upper())
        if MARK in os.environ and _in_child():
            sys.stderr = _Muted()

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(Exception):  # logging's own error report would print the arguments
            error = record.exc_info[1] if record.exc_info else None
            if loading := _loading_file():
                text = self.format(record)
                if error:
                    with loading.open("a") as errors:
                        print(one_line(error), file=errors)
            else:
                # A message with no arguments may have been put together beforehand.
                text = f"{record.msg if record.args else ''}{_without_messages(error)}"
            text = f"{record.name}:{record.lineno} {text}"
            if logging.root.handlers and not _in_child():  # the worker's own log
                logging.getLogger("tokenq.vllm").log(record.levelno, "%s", text)
            else:
                print(record.levelname, text, file=sys.__stderr__, flush=True)


class _Muted(io.TextIOBase):
    """Swallows progress bars, and the uncaught exception that a dying child has just logged."""

    def write(self, text: str) -> int:
        return len(text)

    def fileno(self) -> int:
        return 2


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split())[:500] or type(error).__name__


def _in_child() -> bool:
    return multiprocessing.current_process().name != "MainProcess"


def _loading_file() -> Path | None:
    scratch = os.environ.get(MARK)
    return Path(scratch, LOADING) if scratch and Path(scratch, LOADING).exists() else None


def _without_messages(error: BaseException | None) -> str:
    if error is None:
        return ""
    return f"\n{''.join(traceback.format_tb(error.__traceback__))}{type(error).__name__}"
