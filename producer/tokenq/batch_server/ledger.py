"""The ledger of a batch on the server.

The database has the truth: the input file, and a journal of the results. The ledger's own file is
only a working copy, which whoever takes over the batch makes again from those two.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tokenq.batch.ledger import Ended, Ledger, Manifest, save_manifest
from tokenq.batch_server.ending import journal_of
from tokenq.batch_server.lease import Lease
from tokenq_schemas.errors import TokenqError
from tokenq_schemas.ids import server_row_id
from tokenq_schemas.openai.batches import BatchObject, BatchUsage, Progress, RequestCounts
from tokenq_store.database import files
from tokenq_store.database.batches import Batches, StoredBatch
from tokenq_store.database.files import Line


class ServerLedger(Ledger):
    is_on_server = True

    def __init__(self, path: Path, lease: Lease, batch: StoredBatch, model: str | None) -> None:
        """`path` has just been staged. `model` counts only if that was for the first time."""
        db = sqlite3.connect(path)
        db.executescript("PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF")
        super().__init__(db)
        self._lease, self._saved = lease, ""
        self._unsaved: list[Line] = []
        self._header = Line(0, True, next(self.texts(0)))
        if batch.manifest:
            staged, self.manifest = self.manifest, Manifest.model_validate_json(batch.manifest)
            self.manifest.layout = staged.layout  # which goes with the rows, also after an upgrade
            if staged.status.total != self.manifest.status.total:
                db.close()
                raise TokenqError("this archiver finds other rows in the file than another did")
        else:
            self.manifest.model, self.manifest.tenant = model, batch.tenant or None
        self._chunks = lease.write(lambda batches, _: batches.files.extent(batch.journal)).chunks
        self._replay()

    @contextmanager
    def changing(self) -> Iterator[Manifest]:
        with super().changing() as manifest:
            try:
                yield manifest
                self._save()
            finally:
                self._unsaved = []

    def check_held(self) -> None:
        self._lease.write(lambda *_: None)

    def job_id(self, number: int) -> str:
        return server_row_id(self.manifest.tenant, self.manifest.token, number)

    def add_results(self, results: Iterable[Ended]) -> None:
        results = list(results)
        super().add_results(results)
        self._unsaved += (
            Line(number, outcome == "succeeded", text)
            for number, outcome, text in results
            if outcome != "cancelled"  # the next runner would give up on them as well
        )

    def lines(self, succeeded: bool) -> Iterator[Line]:
        """In the input's order."""
        rows = self.db.execute(
            "SELECT number, text FROM results WHERE number > 0 AND (outcome = 'succeeded') = ?"
            " ORDER BY number",
            (succeeded,),
        )
        return (Line(number, succeeded, text) for number, text in rows)

    def _replay(self) -> None:
        status = self.manifest.status
        status.succeeded = status.failed = 0
        with self.db:
            for lines in journal_of(self._lease):
                super().add_results((n, "succeeded" if ok else "failed", t) for n, ok, t in lines)
                succeeded = sum(line.succeeded for line in lines)
                status.succeeded += succeeded
                status.failed += len(lines) - succeeded
            save_manifest(self.db, self.manifest)

    def _save(self) -> None:
        manifest = self.manifest.model_dump_json()
        if manifest == self._saved and not self._unsaved:
            return
        lines = self._unsaved if self._chunks else [self._header, *self._unsaved]
        chunks = list(files.in_chunks(lines))

        def save(batches: Batches, batch: StoredBatch) -> None:
            batches.files.append(batch.journal, self._chunks, chunks)
            batch.manifest = manifest
            _show(self.manifest, batch.shown)
            batches.save(batch)

        self._lease.write(save)
        self._saved, self._chunks = manifest, self._chunks + len(chunks)


def _show(manifest: Manifest, shown: BatchObject) -> None:
    status = manifest.status
    if shown.status == "validating":
        shown.enter("in_progress")
    shown.request_counts = RequestCounts(
        total=status.total, completed=status.succeeded, failed=status.failed
    )
    shown.usage = BatchUsage(
        input_tokens=status.prompt_tokens,
        input_tokens_details={"cached_tokens": status.cached_tokens},
        output_tokens=status.completion_tokens,
        output_tokens_details={"reasoning_tokens": status.reasoning_tokens},
        total_tokens=status.prompt_tokens + status.completion_tokens,
    )
    shown.progress = Progress.model_validate(status.model_dump())
