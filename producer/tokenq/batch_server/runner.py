"""Takes one batch from wherever it stands to its end: check, drive, publish."""

import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NoReturn

from tokenq.batch import staging
from tokenq.batch.driver import Driver
from tokenq.batch.jobs import CANCELLED, Jobs, place_of
from tokenq.batch.ledger import Manifest
from tokenq.batch.options import Options
from tokenq.batch.reporting import reported
from tokenq.batch.window import Room, Window
from tokenq.batch_server import ending, scratch
from tokenq.batch_server.lease import Lease, Released
from tokenq.batch_server.ledger import ServerLedger
from tokenq.batch_server.staging import Report, Task, stage_apart
from tokenq.client import Client
from tokenq_schemas.errors import (
    ArchiveUnavailable,
    InvalidRequest,
    RedisFull,
    RedisUnavailable,
    UnknownModel,
)
from tokenq_schemas.events import Failure
from tokenq_schemas.openai.batches import ANY_ROWS, BatchError, BatchErrors, Status
from tokenq_store.database import files
from tokenq_store.database.batches import Batches, StoredBatch

_EXPIRED = Failure(code="batch_expired", message="the completion window ended before this row did")
_OUTAGES = ArchiveUnavailable, RedisUnavailable, RedisFull
_SAVE_SECONDS = 1
_REGISTER_SECONDS = 3  # for workers to tell a wiped Redis of their models


class Runner:
    def __init__(
        self,
        lease: Lease,
        batch: StoredBatch,
        connect: Callable[[str | None], Client],
        room: Room,
    ) -> None:
        """`connect` gives a client with this default model."""
        self.lease, self.tenant = lease, batch.tenant
        self.is_cancelled = batch.shown.status == "cancelling"
        self._batch, self._connect = batch, connect
        load = Manifest.model_validate_json(batch.manifest).load if batch.manifest else 0
        self.window = Window(room, load)

    def run(self, root: Path, gates: list[threading.Semaphore]) -> None:
        """It holds the `gates` while it reads the input. Raises Released."""
        try:
            self._run(root, gates)
        except (Released, *_OUTAGES):
            raise
        except Exception:
            if self._is_over:
                self._end_without_ledger()
            raise

    def _end_without_ledger(self) -> None:
        def end() -> None:
            if not (stored := self.lease.write(lambda _, batch: batch.manifest)):
                self._end_unchecked("expired")
            with self._connect(None) as client:
                ending.end_from_journal(self.lease, Manifest.model_validate_json(stored), client)

        self._outlasting_outages(end)

    def _run(self, root: Path, gates: list[threading.Semaphore]) -> None:
        with scratch.folder(root) as folder:
            with self._holding(gates):
                report = self._stage(folder)
            model = None if self._batch.manifest else self._validate(report)
            with closing(
                ServerLedger(folder / "ledger.db", self.lease, self._batch, model)
            ) as ledger:
                self._run_rows(ledger)

    @property
    def _is_over(self) -> bool:
        return self.is_cancelled or time.time() >= self._batch.shown.expires_at

    @contextmanager
    def _holding(self, gates: list[threading.Semaphore]) -> Iterator[None]:
        with ExitStack() as held:
            for gate in gates:
                while not gate.acquire(timeout=0.2):
                    self._pause(0)
                held.callback(gate.release)
            yield

    def _pause(self, seconds: float) -> None:
        """Before it has a ledger."""
        if self._is_over and not self._batch.manifest:
            self._end_unchecked("expired")
        self.lease.pause(seconds)

    def _stage(self, folder: Path) -> Report:
        batch = self._batch
        extent = self.lease.write(lambda all, _: all.files.extent(batch.shown.input_file_id))
        (folder / "input").mkdir()
        source = folder / "input" / (re.sub(r"[^\w.-]", "_", extent.name)[-50:].lstrip(".") or "_")
        with source.open("wb") as file:
            for chunk in files.read(self.lease.database, extent):
                self._pause(0)
                file.write(chunk.data)
        task = Task(
            request=batch.request, tenant=batch.tenant, source=source, ledger=folder / "ledger.db"
        )
        report = stage_apart(task, self._pause)
        source.unlink()
        if report.trouble or (report.errors and batch.manifest):
            raise OSError(report.trouble or "this archiver cannot read a file that another has")
        return report

    def _validate(self, report: Report) -> str | None:
        """The model of the rows that name none."""
        if report.errors:
            self._end_unchecked("failed", report.errors)
        models = {}
        with self._connect(None) as client:
            for need in report.needs:
                try:
                    models[need.model] = self._resolve(client, need)
                except (InvalidRequest, UnknownModel) as error:
                    has_flags = need.model and self._batch.request.endpoint == ANY_ROWS
                    message = f"{error}{staging.OVERRIDE_HINT if has_flags else ''}"
                    code = "model_not_found" if type(error) is UnknownModel else "invalid_request"
                    found = BatchError(code=code, message=message, line=need.line, param="model")
                    self._end_unchecked("failed", [found])
        if len(names := set(models.values())) == 1:
            self.lease.write(partial(_runs_on, names.pop()))
        return models.get(None)

    def _resolve(self, client: Client, need: staging.Need) -> str:
        options, since = Options(**self._batch.request.options or {}), time.monotonic()
        while True:
            try:
                if client.models():
                    return staging.model_for(client, options, need)
                self.lease.note("no worker has registered a model yet")
                since = time.monotonic()
            except UnknownModel:
                if time.monotonic() > since + _REGISTER_SECONDS:
                    raise
            except _OUTAGES:
                since = time.monotonic()
            self._pause(0.25)

    def _end_unchecked(self, status: Status, errors: list[BatchError] | None = None) -> NoReturn:
        def end(batches: Batches, batch: StoredBatch) -> None:
            batch.shown.errors = BatchErrors(data=errors) if errors else None
            batches.end(batch, status)

        self.lease.write(end)
        raise Released

    def _run_rows(self, ledger: ServerLedger) -> None:
        with self._connect(ledger.manifest.model) as client:
            jobs = Jobs(client, ledger)
            ledger.begin(place_of(client))
            try:
                self._outlasting_outages(lambda: self._drive(client, ledger))
                self._outlasting_outages(lambda: jobs.withdraw("all"))
            except Released:
                with self.lease.database.reading() as connection:
                    is_erased = not Batches(connection).exists(self.lease.batch_id)
                if is_erased:
                    jobs.discard()
                raise
        self.lease.write(_finalizing)
        jobs.give_up(CANCELLED if self.is_cancelled else _EXPIRED)
        ending.publish(self.lease, ledger.manifest, ledger.lines)

    def _drive(self, client: Client, ledger: ServerLedger) -> None:
        if self._is_over:
            return
        saved_at, steps = time.monotonic(), Driver(client, ledger, self.window).steps()
        for _ in reported(steps, client, ledger, self.lease.batch_id):
            self.lease.pause()
            if self._is_over:
                return
            if time.monotonic() - saved_at > _SAVE_SECONDS:
                with ledger.changing():
                    saved_at = time.monotonic()

    def _outlasting_outages(self, work: Callable[[], None]) -> None:
        while True:
            try:
                return work()
            except _OUTAGES:  # their messages name addresses, and the archiver logs them itself
                self.lease.note("the job store is unavailable")
                self.lease.pause(0.25)


def _runs_on(model: str, batches: Batches, batch: StoredBatch) -> None:
    batch.shown.model = model
    batches.save(batch)


def _finalizing(batches: Batches, batch: StoredBatch) -> None:
    if batch.shown.status == "in_progress":
        batch.shown.enter("finalizing")
        batches.save(batch)
