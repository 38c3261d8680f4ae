"""Checks every row of a file, and copies the rows into a new ledger."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from pydantic_core import to_json

from tokenq.batch import copies, ledger, readers
from tokenq.batch.checking import Checker
from tokenq.batch.errors import BadFile, Problem
from tokenq.batch.options import GZIP, Options
from tokenq.batch.ordering import Ranker
from tokenq.batch.rendering import Layout, layout_for
from tokenq.batch.rows import Row
from tokenq.batch.status import BatchStatus
from tokenq.client import Client
from tokenq_schemas.errors import InvalidRequest, UnknownModel
from tokenq_schemas.requests import Kind, Request
from tokenq_store.redis.submission import resolve_model

MOST_PROBLEMS = 100
_MOST_MODELS = 10_000
OVERRIDE_HINT = "; to run every row on one model, give --model NAME --override-model"


class Need(NamedTuple):
    """A model that rows need, or None for the default, and the first line that does."""

    model: str | None
    kind: Kind
    line: int


class Rules(NamedTuple):
    """What a server asks of a file besides the limit on rows."""

    most_bytes: int
    """Of requests and kept cells, which a template or a default can make far more than the file."""
    screen: Callable[[Layout, Row, Request], str | None]
    """What else is wrong with a good row, if anything."""


def check_file(
    source: str | os.PathLike[str], output: str | os.PathLike[str] | None = None, **options: Any
) -> int:
    """The number of rows. Raises BadFile if one is bad. Needs no Redis, so knows no models."""
    with (
        TemporaryDirectory() as folder,
        closing(ledger.create(Path(folder) / "ledger.db")) as db,
    ):
        return _Pass(Path(source), Path(output or "-"), Options(**options), db, None).total


def stage(
    source: Path,
    output: Path,
    options: Options,
    path: Path,
    choose_model: Callable[[list[Need]], str | None],
    rules: Rules | None = None,
) -> None:
    """Write a ledger for the file at `path`, or raise."""
    with closing(ledger.create(path)) as db:
        found = _Pass(source, output, options, db, rules)
        model = choose_model([Need(*need, line) for need, line in found.models.items()])
        found.digest.update(to_json([model, found.layout.model_dump(exclude_defaults=True)]))
        db.execute(
            "INSERT INTO copies SELECT * FROM (SELECT number, min(number) OVER (PARTITION BY same)"
            " AS original FROM keys WHERE same NOT NULL) WHERE number > original ORDER BY number"
        )
        db.execute(
            "INSERT INTO turns (number) SELECT number FROM keys"
            " WHERE number NOT IN (SELECT number FROM copies) ORDER BY rank, number"
        )
        db.execute("INSERT INTO results VALUES (0, NULL, ?)", (found.layout.header(),))
        manifest = ledger.Manifest(
            fingerprint=found.digest.hexdigest(),
            layout=found.layout,
            model=model,
            status=BatchStatus(state="running", total=found.total),
        )
        ledger.save_manifest(db, manifest)
        db.commit()


def model_for(client: Client, options: Options, need: Need) -> str:
    """Raises if there is none, or it cannot run such rows."""
    name = need.model or options.defaults.get("model") or client.settings.model
    return client.run(resolve_model(name, need.kind))


def default_model(client: Client, options: Options, source: Path, needs: list[Need]) -> str | None:
    """The model for rows that name none. It is fixed now, so that it cannot change midway."""
    models = {}
    for need in needs:
        try:
            models[need.model] = model_for(client, options, need)
        except (InvalidRequest, UnknownModel) as error:
            hint = OVERRIDE_HINT if need.model else ""
            raise type(error)(f"{source}: line {need.line}: {error}{hint}") from None
    return models.get(None)


class _Pass:
    """One pass over the file. What grows with the rows goes to SQLite."""

    def __init__(
        self,
        source: Path,
        output: Path,
        options: Options,
        db: sqlite3.Connection,
        rules: Rules | None,
    ) -> None:
        self.total = 0
        self.digest = sha256()
        self.models: dict[tuple[str | None, Kind], int] = {}
        """The first line that needs each."""
        self._db, self._options, self._rules = db, options, rules
        self._problems: list[Problem] = []
        self._bad = self._bytes = 0
        self._ranker = Ranker()
        db.execute(
            "CREATE TEMP TABLE keys (number INTEGER PRIMARY KEY, line, custom_id, rank, same)"
        )
        if rules or source.suffix.lower() in GZIP:
            readers.limit_rows(source, options)
        with readers.read(source, options) as contents:
            self.layout: Layout = layout_for(contents, output, options)
            self._checker = Checker(options, self.layout)
            for row in contents.rows:
                self._add(row)
                if rules and self._bytes > rules.most_bytes:
                    raise BadFile(
                        f"{source} makes over {rules.most_bytes:,} bytes of requests: split it"
                    )
        self._find_repeated_ids()
        if self._bad:
            problems = sorted(self._problems)[:MOST_PROBLEMS]
            rows = "1 bad row" if self._bad == 1 else f"{self._bad} bad rows"
            raise BadFile(f"{source} has {rows}, so nothing was submitted; {problems[0]}", problems)
        if not self.total:
            raise BadFile(f"{source} has no rows")

    def _add(self, row: Row) -> None:
        self.total += 1
        request = self._checker.request_of(row)
        if request and self._rules and (problem := self._rules.screen(self.layout, row, request)):
            request, row.problem = None, problem
        if request and len(self.models) < _MOST_MODELS:
            self.models.setdefault((request.model, request.kind), row.line)
        if row.problem and not self._options.allow_bad_rows:
            self._bad += 1
            if self._bad <= MOST_PROBLEMS:
                self._problems.append(Problem(row.line, row.problem))
        custom_id = None if row.custom_id is None else str(row.custom_id)
        rank = self._ranker.rank(self.total, request)
        same = copies.identity(request, row.request) if request else None
        keys = self.total, row.line, custom_id, rank, same
        self._db.execute("INSERT INTO keys VALUES (?, ?, ?, ?, ?)", keys)
        if not self._bad:
            head = to_json([row.line, row.custom_id, row.kept])
            self._bytes += len(head) + len(row.request)
            self.digest.update(to_json([row.custom_id, row.kept, row.problem]) + row.request)
            self._db.execute(
                "INSERT INTO rows VALUES (?, ?, ?, ?)", (self.total, head, row.problem, row.request)
            )

    def _find_repeated_ids(self) -> None:
        self._db.execute("CREATE INDEX ids ON keys (custom_id, line) WHERE custom_id NOT NULL")
        repeats = self._db.execute(
            "SELECT keys.line, first, custom_id FROM (SELECT custom_id, min(line) AS first FROM"
            " keys WHERE custom_id NOT NULL GROUP BY custom_id HAVING count(*) > 1) CROSS JOIN keys"
            " USING (custom_id) WHERE keys.line > first ORDER BY keys.line"
        )
        for count, (line, first, custom_id) in enumerate(repeats):
            self._bad += 1
            if count < MOST_PROBLEMS:
                message = f"custom_id {custom_id!r:.80} is also on line {first}"
                self._problems.append(Problem(line, message))
