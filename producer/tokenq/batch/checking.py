"""Checks every row of a file, and copies the rows into a new ledger."""

import os
import sqlite3
from contextlib import closing
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from tokenq.batch import ledger, openai, readers
from tokenq.batch.errors import BadFile, Problem
from tokenq.batch.options import JOB_ONLY, Options
from tokenq.batch.ordering import Ranker
from tokenq.batch.rendering import Layout, layout_for
from tokenq.batch.rows import Row
from tokenq.batch.status import BatchStatus
from tokenq.client import Client
from tokenq_schemas.errors import InvalidRequest, UnknownModel, describe
from tokenq_schemas.requests import (
    EmbeddingRequest,
    GenerationRequest,
    Kind,
    Request,
    kind_of,
    parse_request,
)
from tokenq_schemas.settings import Settings
from tokenq_store.redis.submission import RowMaker, resolve_model

MOST_PROBLEMS = 100
_MOST_MODELS = 10_000


def check_file(
    source: str | os.PathLike[str], output: str | os.PathLike[str] | None = None, **options: Any
) -> int:
    """The number of rows. Raises BadFile if one is bad. Needs no Redis, so knows no models."""
    with (
        TemporaryDirectory() as folder,
        closing(ledger.create(Path(folder) / "ledger.db")) as db,
    ):
        return _Check(Path(source), Path(output or "-"), Options(**options), db).total


def stage(source: Path, output: Path, options: Options, client: Client, path: Path) -> None:
    """Write a ledger for the file at `path`, or raise."""
    with closing(ledger.create(path)) as db:
        check = _Check(source, output, options, db)
        model = _check_models(check.models, options.defaults.get("model"), client, source)
        check.digest.update(to_json([model, check.layout]))
        db.execute("INSERT INTO turns (number) SELECT number FROM keys ORDER BY rank, number")
        db.execute("INSERT INTO results VALUES (0, NULL, ?)", (check.layout.header(),))
        manifest = ledger.Manifest(
            fingerprint=check.digest.hexdigest(),
            layout=check.layout,
            model=model,
            status=BatchStatus(state="running", total=check.total),
        )
        ledger.save_manifest(db, manifest)
        db.commit()


class _Check:
    """One pass over the file. What grows with the rows goes to SQLite."""

    def __init__(
        self, source: Path, output: Path, options: Options, db: sqlite3.Connection
    ) -> None:
        self.total = 0
        self.digest = sha256()
        self.models: dict[tuple[str | None, Kind], int] = {}
        """The first line that needs each."""
        self._db, self._options = db, options
        self._problems: list[Problem] = []
        self._bad = 0
        self._ranker, self._make_row = Ranker(), RowMaker(Settings.model_construct())
        self._defaults: dict[Kind, dict[str, Any]] = {
            "generate": options.defaults_for(GenerationRequest),
            "embed": options.defaults_for(EmbeddingRequest),
        }
        db.execute("CREATE TEMP TABLE keys (number INTEGER PRIMARY KEY, line, custom_id, rank)")
        with readers.read(source, options) as contents:
            self.layout: Layout = layout_for(contents, output, options)
            for row in contents.rows:
                self._add(row)
        self._find_repeated_ids()
        if self._bad:
            problems = sorted(self._problems)[:MOST_PROBLEMS]
            rows = "1 bad row" if self._bad == 1 else f"{self._bad} bad rows"
            raise BadFile(f"{source} has {rows}, so nothing was submitted; {problems[0]}", problems)
        if not self.total:
            raise BadFile(f"{source} has no rows")

    def _add(self, row: Row) -> None:
        self.total += 1
        request = None
        try:
            request = None if row.problem else self._accept(row)
        except ValidationError as error:
            row.problem = describe(error)
        except InvalidRequest as error:
            row.problem = str(error)
        if row.problem and not self._options.allow_bad_rows:
            self._bad += 1
            if self._bad <= MOST_PROBLEMS:
                self._problems.append(Problem(row.line, row.problem))
        custom_id = None if row.custom_id is None else str(row.custom_id)
        keys = self.total, row.line, custom_id, self._ranker.rank(self.total, request)
        self._db.execute("INSERT INTO keys VALUES (?, ?, ?, ?)", keys)
        if not self._bad:
            head = to_json([row.line, row.custom_id, row.kept])
            self.digest.update(to_json([row.custom_id, row.kept, row.problem]) + row.request)
            self._db.execute(
                "INSERT INTO rows VALUES (?, ?, ?, ?)", (self.total, head, row.problem, row.request)
            )

    def _request(self, row: Row) -> Request:
        if self.layout.shape == "openai":
            return openai.request_of(row, self._defaults)
        # A data frame with gaps is exported with null in each, and 5.0 for the 5s between them.
        given = {
            name: int(value) if type(value) is float and value.is_integer() else value
            for name, value in row.fields.items()
            if value is not None
        }
        return parse_request(self._defaults["embed" if "input" in given else "generate"] | given)

    def _accept(self, row: Row) -> Request:
        request = self._request(row)
        for name in JOB_ONLY:
            if getattr(request, name):
                raise InvalidRequest(f"{name}: not for a row of a batch, which has a custom_id")
        self.layout.check_fits(request)
        row.request = self._make_row(request).request
        if len(self.models) < _MOST_MODELS:
            self.models.setdefault((request.model, kind_of(request)), row.line)
        return request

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


def _check_models(
    needed: dict[tuple[str | None, Kind], int], default: str | None, client: Client, source: Path
) -> str | None:
    """The model for rows that name none. It is fixed now, so that it cannot change midway."""
    default, resolved = default or client.settings.model, None
    for (named, kind), line in needed.items():
        try:
            model = client.run(resolve_model(named or default, kind))
        except (InvalidRequest, UnknownModel) as error:
            raise type(error)(f"{source}: line {line}: {error}") from None
        resolved = resolved if named else model
    return resolved
