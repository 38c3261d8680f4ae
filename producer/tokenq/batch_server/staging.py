"""Stages an upload in a process of its own, so that no file can harm or hold up the archiver."""

import os
import sqlite3
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from pydantic_core import to_json

from tokenq.batch import staging
from tokenq.batch.errors import BadFile
from tokenq.batch.formats.text import is_gzip
from tokenq.batch.ledger import Ledger
from tokenq.batch.options import Options
from tokenq.batch.rendering import Layout
from tokenq.batch.rows import Row
from tokenq.batch.staging import Need
from tokenq_schemas.errors import InvalidRequest, TokenqError
from tokenq_schemas.limits import MAX_BATCH_BYTES
from tokenq_schemas.openai.batches import ANY_ROWS, BatchError, NewBatch
from tokenq_schemas.output import Record
from tokenq_schemas.requests import Request
from tokenq_schemas.sizes import check_size

_MOST_DEATHS = 3
_SLIGHT_BYTES, _SLIGHT_OPTIONS = 256 * 1024, 1024
_MANIFEST_BYTES = 1024 * 1024
_UNREADABLE = "the file cannot be read: it is damaged, or needs more memory than the server has"


class Task(Record):
    request: NewBatch
    tenant: str
    source: Path
    ledger: Path


class Report(Record):
    needs: list[Need] = []  # noqa: RUF012
    errors: list[BatchError] = []  # noqa: RUF012
    trouble: str | None = None
    """With the server's disk, which is no fault of the file."""


def stage_apart(task: Task, pause: Callable[[float], None]) -> Report:
    """`pause` may raise, which ends the process."""
    if _is_slight(task):
        with suppress(Exception):  # a process settles whether that is the file's fault
            return _stage(task)
    exchange = task.ledger.with_name("exchange.json")
    argv = [sys.executable, "-P", "-m", __name__, str(exchange), str(os.getpid())]
    for _ in range(_MOST_DEATHS):
        exchange.write_bytes(to_json(task))
        # With no stderr, as a traceback may quote a row. Ctrl-C is for the archiver alone.
        with subprocess.Popen(argv, stderr=subprocess.DEVNULL, start_new_session=True) as child:
            try:
                while child.poll() is None:
                    pause(0.02)
            finally:
                child.kill()
        if not child.returncode:
            return Report.model_validate_json(exchange.read_bytes())
    return Report(errors=[BatchError(code="invalid_file", message=_UNREADABLE)])


def _is_slight(task: Task) -> bool:
    """Whether it is sure to take less time than a process takes to start."""
    options = task.request.options or {}
    with task.source.open("rb") as file:
        is_plain = options.get("format") == "jsonl" and not is_gzip(file)
    return (
        is_plain
        and task.request.endpoint != ANY_ROWS
        and task.source.stat().st_size <= _SLIGHT_BYTES
        and len(to_json(options)) <= _SLIGHT_OPTIONS
    )


def _stage(task: Task) -> Report:
    endpoint, report = task.request.endpoint, Report()
    added = len(to_json({"tenant": task.tenant}))  # which the runner adds

    def screen(layout: Layout, row: Row, request: Request) -> str | None:
        if endpoint != ANY_ROWS and (layout.shape != "openai" or row.kept[0] != endpoint):
            return f"url: must be the batch's endpoint, {endpoint}, and the request go in body"
        if request.tenant not in (None, task.tenant):
            return "tenant: over HTTP the key decides it, so leave it out"
        try:
            check_size(request, len(row.request) + added)
        except InvalidRequest as error:
            return f"with its tenant, {error}"
        return None

    def told(code: str, message: str, line: int | None = None) -> BatchError:
        return BatchError(
            code=code, message=message.replace(f"{task.source.parent}/", ""), line=line
        )

    rules = staging.Rules(2 * MAX_BATCH_BYTES, screen)
    output = Path(f"output.{task.request.output_format}")
    try:
        options = Options(**task.request.options or {})
        staging.stage(task.source, output, options, task.ledger, report.needs.extend, rules)
        with closing(Ledger.open(task.ledger)) as staged:  # this is saved with each change
            if len(to_json(staged.manifest)) > _MANIFEST_BYTES:
                raise BadFile(f"{task.source} has over a megabyte of column names")
    except BadFile as error:
        rows = [
            told("invalid_request", problem.message, problem.line) for problem in error.problems
        ]
        report.errors = rows or [told("invalid_file", str(error))]
    except TokenqError as error:
        report.errors = [told("invalid_file", str(error))]
    except (OSError, sqlite3.OperationalError) as error:
        report.trouble = str(error)
    return report


def _end_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def _main(exchange: Path, parent: int) -> None:
    threading.Thread(target=_end_with_parent, args=[parent], daemon=True).start()
    with suppress(OSError):  # if memory runs out, Linux ends this process first
        Path("/proc/self/oom_score_adj").write_text("1000")
    exchange.write_bytes(to_json(_stage(Task.model_validate_json(exchange.read_bytes()))))


if __name__ == "__main__":
    _main(Path(sys.argv[1]), int(sys.argv[2]))
