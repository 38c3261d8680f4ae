"""Rewrites the JSON Schemas and the reference tables from the models that declare them.

Run it after changing a request field, an event, a limit or a setting. A test fails until you do.
"""

import ast
import json
import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from tokenq_schemas import limits
from tokenq_schemas.events import EVENT
from tokenq_schemas.requests import (
    EmbeddingRequest,
    GenerationRequest,
    JobFields,
    Request,
    RerankRequest,
)
from tokenq_schemas.results import Result
from tokenq_schemas.settings import Settings
from tokenq_store.database.settings import ArchiverSettings
from tokenq_worker.settings import WorkerSettings

ROOT = Path(__file__).parents[1]
_TABLE = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def generated() -> dict[Path, str]:
    """What each generated file should hold."""
    schemas = {
        "request": TypeAdapter(Request).json_schema(),
        "event": EVENT.json_schema(mode="serialization"),
        "result": Result.model_json_schema(mode="serialization"),
    }
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    files = {
        ROOT / f"schemas/json/{name}.json": json.dumps(dialect | schema, indent=2) + "\n"
        for name, schema in schemas.items()
    }
    tables = {
        "job": _fields(JobFields),
        "generation": _fields(GenerationRequest, JobFields),
        "embedding": _fields(EmbeddingRequest, JobFields),
        "rerank": _fields(RerankRequest, JobFields),
        "limits": _limits(),
        "shared": _fields(Settings, prefix="TOKENQ_"),
        "archiver": _fields(ArchiverSettings, Settings, prefix="TOKENQ_"),
        "worker": _fields(WorkerSettings, Settings, prefix="TOKENQ_"),
    }
    for page in (ROOT / "docs/requests.md", ROOT / "docs/settings.md"):
        files[page] = _TABLE.sub(lambda m: m[1] + tables[m[2]] + m[3], page.read_text())
    return files


def _fields(model: type[BaseModel], base: type[BaseModel] | None = None, prefix: str = "") -> str:
    model.model_rebuild()
    rows = []
    for name, field in model.model_fields.items():
        if base is None or name not in base.model_fields:
            has_default = not (
                field.is_required() or field.default_factory or field.default is None
            )
            label = prefix + name.upper() if prefix else name
            rows.append((label, f"`{field.default}`" if has_default else "", field.description))
    return _table(("Variable" if prefix else "Field", "Default", "Meaning"), rows)


def _limits() -> str:
    body = ast.parse(Path(limits.__file__).read_text()).body
    rows = [
        (name, f"{getattr(limits, name):,}", ast.literal_eval(note.value))
        for statement, note in pairwise(body)
        if isinstance(statement, ast.Assign) and isinstance(note, ast.Expr)
        for name in [ast.unparse(statement.targets[0])]
    ]
    return _table(("Limit", "Value", "What it limits"), rows)


def _table(headings: tuple[str, ...], rows: Iterable[tuple[str, str, str | None]]) -> str:
    lines = [" | ".join(headings), "--- | --- | ---"]
    lines += [
        f"`{name}` | {value} | {' '.join((note or '').split())}" for name, value, note in rows
    ]
    return "".join(f"| {line} |\n" for line in lines)


if __name__ == "__main__":
    for path, content in generated().items():
        path.write_text(content)
