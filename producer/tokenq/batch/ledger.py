"""A batch's rows and results, in SQLite.

The ledger is the truth. A result is safe in it before it leaves Redis, and the output file is
derived from it. Rows are numbered from 1, and result 0 is the output's header.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from typing import Literal, NamedTuple, Self

from pydantic_core import from_json, to_json

from tokenq.batch.errors import BatchConflict
from tokenq.batch.rendering import Layout
from tokenq.batch.rows import Row
from tokenq.batch.status import BatchStatus
from tokenq_schemas.output import Record

FORMAT = 2
Outcome = Literal["succeeded", "failed", "cancelled"]
Ended = tuple[int, Outcome, bytes]
"""A row's number, its outcome, and its part of the output."""

_TABLES = """
CREATE TABLE manifest (id INTEGER PRIMARY KEY, json TEXT);
-- Each row has a request or a problem. `head` is its line, custom_id and kept values, as JSON.
CREATE TABLE rows (number INTEGER PRIMARY KEY, head BLOB, problem TEXT, request BLOB);
CREATE TABLE turns (turn INTEGER PRIMARY KEY, number INTEGER);
CREATE TABLE results (number INTEGER PRIMARY KEY, outcome TEXT, text BLOB);
-- These rows have no turn, and get the outcome of an earlier, equal one.
CREATE TABLE copies (number INTEGER PRIMARY KEY, original INTEGER);
CREATE INDEX copies_of ON copies (original);
"""
_NO_COPIES = "CREATE TEMP TABLE copies (number INTEGER PRIMARY KEY, original INTEGER)"
_LACKS_RESULT = "number NOT IN (SELECT number FROM results)"


class Manifest(Record):
    format: int = FORMAT
    fingerprint: str
    """Of the requests, the model and the layout."""
    layout: Layout
    model: str | None
    """For the rows that name none."""
    status: BatchStatus
    token: str = ""
    """Part of each job id."""
    redis: str = ""
    """Where the jobs are."""
    reached: int = 0
    """Rows up to this turn may be in Redis, unless they have a result."""
    load: int = 0
    """Of its window, when it last submitted."""
    unremoved: list[int] = []  # noqa: RUF012
    """Rows that have a result and may still be in Redis."""
    tenant: str | None = None
    """Of a batch on the server."""
    output_digest: str | None = None
    """Of the finished output, once the ledger has let go of the rows."""


class Pending(NamedTuple):
    turn: int
    number: int
    problem: str | None
    request: bytes


class Ledger:
    is_on_server = False

    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db
        self.manifest = self._stored_manifest()
        if self.manifest.format == 1:
            db.execute(_NO_COPIES)

    @classmethod
    def open(cls, path: Path) -> Self:
        db = sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True, timeout=60)
        try:
            return cls(db)
        except BaseException:
            db.close()
            raise

    def close(self) -> None:
        self.db.close()

    def _stored_manifest(self) -> Manifest:
        [(stored,)] = self.db.execute("SELECT json FROM manifest").fetchall()
        if (version := from_json(stored)["format"]) > FORMAT:
            raise BatchConflict(f"the batch is stored in format {version}: upgrade tokenq")
        return Manifest.model_validate_json(stored)

    @contextmanager
    def changing(self) -> Iterator[Manifest]:
        """One transaction, which also saves the manifest."""
        try:
            with self.db:
                yield self.manifest
                save_manifest(self.db, self.manifest)
        except BaseException:
            self.manifest = self._stored_manifest()
            raise

    def check_held(self) -> None:
        """Raises if another process has taken the batch over, which a local one's lock prevents."""

    def job_id(self, number: int) -> str:
        return f"batch-{self.manifest.token}-{number}"

    def begin(self, redis: str) -> None:
        with self.changing() as manifest:
            manifest.redis, manifest.status.state, manifest.status.note = redis, "running", None
            if not (manifest.reached or manifest.unremoved):
                manifest.token = token_hex(8)  # a worker may still hold a job under the old one
            # A copy that is tried again, and whose original has since succeeded, runs by itself.
            orphans = (
                f"FROM copies WHERE {_LACKS_RESULT} AND original IN (SELECT number FROM results)"
            )
            self.db.execute(f"INSERT INTO turns (number) SELECT number {orphans} ORDER BY number")
            self.db.execute(f"DELETE {orphans}")

    def pending(self, after: int, count: int, most_bytes: int) -> list[Pending]:
        """The next rows without a result, in the order in which to submit them."""
        rows: list[Pending] = []
        cursor = self.db.execute(
            "SELECT turn, number, problem, request FROM turns CROSS JOIN rows USING (number)"
            f" WHERE turn > ? AND {_LACKS_RESULT} ORDER BY turn LIMIT ?",
            (after, count),
        )
        for row in map(Pending._make, cursor):
            rows.append(row)
            if (most_bytes := most_bytes - len(row.request)) <= 0:
                break
        cursor.close()
        return rows

    def maybe_in_redis(self) -> dict[int, tuple[int, int]]:
        """The turn and the size of each such row, by its number."""
        cursor = self.db.execute(
            "SELECT number, turn, length(request) FROM turns CROSS JOIN rows USING (number)"
            f" WHERE turn <= ? AND {_LACKS_RESULT} ORDER BY turn",
            (self.manifest.reached,),
        )
        return {number: (turn, size) for number, turn, size in cursor}

    def copies_of(self, numbers: Iterable[int]) -> Iterator[tuple[int, int]]:
        """The number of each copy that has no result, with its original's."""
        query = (
            "SELECT number, original FROM json_each(?) CROSS JOIN copies ON original = value"
            f" WHERE {_LACKS_RESULT}"
        )
        return self.db.execute(query, (to_json(numbers).decode(),))

    def without_result(self) -> Iterator[int]:
        query = f"SELECT number FROM rows WHERE {_LACKS_RESULT} ORDER BY number"
        return (number for (number,) in self.db.execute(query))

    def row(self, number: int) -> Row:
        query = "SELECT head, request FROM rows WHERE number = ?"
        [(head, request)] = self.db.execute(query, (number,)).fetchall()
        line, custom_id, kept = from_json(head)
        return Row(line, custom_id=custom_id, kept=kept, request=request)

    def add_results(self, results: Iterable[Ended]) -> None:
        """Call it within `changing`."""
        self.db.executemany("INSERT INTO results VALUES (?, ?, ?)", results)

    def texts(self, start: int) -> Iterator[bytes]:
        """The output from this row up to the first that has no result yet."""
        query = "SELECT number, text FROM results WHERE number >= ? ORDER BY number"
        for expected, (number, text) in enumerate(self.db.execute(query, (start,)), start):
            if number != expected:
                return
            yield text

    def first_with(self, outcome: Outcome) -> int | None:
        query = "SELECT min(number) FROM results WHERE outcome = ?"
        first: int | None = self.db.execute(query, (outcome,)).fetchall()[0][0]
        return first

    def bytes_before(self, number: int) -> int:
        query = "SELECT sum(length(text)) FROM results WHERE number < ?"
        return int(self.db.execute(query, (number,)).fetchall()[0][0] or 0)

    def forget(self, outcome: Outcome) -> None:
        """Make these rows pending again."""
        with self.changing() as manifest:
            gone = self.db.execute("DELETE FROM results WHERE outcome = ?", (outcome,)).rowcount
            manifest.status.failed -= gone if outcome == "failed" else 0
            manifest.status.state = "running"


def create(path: Path) -> sqlite3.Connection:
    """An empty ledger. It has no journal, so move it into place only once it is whole."""
    path.unlink(missing_ok=True)
    db = sqlite3.connect(path)
    db.executescript(f"PRAGMA journal_mode = OFF; {_TABLES}")
    return db


def save_manifest(db: sqlite3.Connection, manifest: Manifest) -> None:
    db.execute("REPLACE INTO manifest VALUES (1, ?)", (manifest.model_dump_json(),))
