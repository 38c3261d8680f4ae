"""Reads JSON objects: requests, OpenAI's lines, or records with a prompt among their keys."""

import difflib
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, starmap
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from tokenq.batch.errors import BadFile
from tokenq.batch.formats.cells import whole
from tokenq.batch.formats.json_values import texts_in
from tokenq.batch.formats.tables import Template, id_of, listed, name_of
from tokenq.batch.options import CONTENT, REQUEST_FIELDS, Options
from tokenq.batch.rows import Contents, Row
from tokenq_schemas.errors import InvalidRequest
from tokenq_schemas.limits import MAX_JSON_ITEMS
from tokenq_schemas.parsing import check_items
from tokenq_schemas.requests import RerankRequest

AS_DATA = "with --column or --template, every key is only kept"
_MOST_LINES_BEFORE_AN_OBJECT = 1000
_NEARLY_TOO_DEEP = 190  # for pydantic's parser
_RERANK_FIELDS = frozenset(RerankRequest.model_fields)
_SETTINGS = sorted(name for name in REQUEST_FIELDS if "_" in name or len(name) > 7)
_IN_OTHER_APIS = re.compile(r"max_\w+_tokens|system(_prompt)?|guided_\w+|extra_body")


def read(source: Path, pieces: Iterator[str], options: Options) -> Contents:
    """The first object says what kind of file it is."""
    texts = texts_in(source, pieces)
    rows = starmap(_object_on, texts)
    start: list[Row] = []
    for row in rows:
        start.append(row)
        if row.fields or len(start) == _MOST_LINES_BEFORE_AN_OBJECT:
            break
    if start and all(row.problem for row in start):
        raise BadFile(
            f"{source} is not JSONL or an array of objects (line {start[0].line}:"
            f' {start[0].problem}): write each request as an object, such as {{"prompt": "..."}}'
        )
    contents = _contents(source, start[-1].fields if start else {}, chain(start, rows), options)
    contents.unparsed = chain(start, texts)
    return contents


def _contents(
    source: Path, first: dict[str, Any], objects: Iterator[Row], options: Options
) -> Contents:
    if type(first.get(options.column or "prompt")) is dict and all(
        type(value) is dict for value in first.values()
    ):
        raise BadFile(f'{source} is laid out by column: save it with to_json(orient="records")')
    if options.column is not None or options.template is not None:
        template = Template(options)
        return Contents("objects", (_record(row, template) for row in objects))
    if _is_openai(first):
        options.refuse(("chat", "system", "embed"), source, "OpenAI's batch file")
        return Contents("openai", (_openai_line(row, options) for row in objects))
    keeps_all = not first.keys() <= _request_fields(first) | {"custom_id"}
    requests = (_request(row, options, keeps_all) for row in objects)
    return Contents("objects" if keeps_all else "requests", requests)


def _request_fields(row: dict[str, Any]) -> frozenset[str]:
    """Keys such as `kind` and `query` are often data. They are fields only where they fit."""
    if row.get("kind") == "rerank" and "documents" in row:
        return _RERANK_FIELDS
    says_embed = row.get("kind") == "embed" and "input" in row
    return REQUEST_FIELDS | {"kind"} if says_embed else REQUEST_FIELDS


def _is_openai(first: dict[str, Any]) -> bool:
    """A scraped page also has a url and a body."""
    looks = type(first.get("body")) is dict or ("url" in first and "method" in first)
    return looks and first.keys().isdisjoint(CONTENT)


def _object_on(line: int, text: str) -> Row:
    try:
        if len(text) > MAX_JSON_ITEMS:
            check_items(text.encode())
        value: Any = from_json(text, cache_strings="keys")
        if text.count("[") + text.count("{") > _NEARLY_TOO_DEEP:
            from_json(f"[[[{text}]]]")  # it must still parse inside the arrays that store it
    except InvalidRequest as error:
        return Row(line, problem=str(error))
    except ValueError as error:
        if text.strip() in ("[", "]"):
            return Row(line, problem="the bracket of a JSON list")
        return Row(line, problem=f"broken JSON: {str(error).replace('line 1 ', '')}")
    return Row(line, value) if type(value) is dict else Row(line, problem="not a JSON object")


def _identified(row: Row, options: Options) -> Row:
    custom_id = whole(row.fields.pop("custom_id", None))
    if custom_id is None or type(custom_id) in (str, int):
        row.custom_id = custom_id
    else:
        row.problem = "custom_id: must be a string or a whole number"
    if options.override_model:
        row.fields.pop("model", None)
    return row


def _openai_line(row: Row, options: Options) -> Row:
    if options.override_model and type(body := row.fields.get("body")) is dict:
        body.pop("model", None)
    return _identified(row, options)


def _record(row: Row, template: Template) -> Row:
    if row.problem:
        return row
    row.kept, row.fields = row.fields, {}
    cells = {name_of(key): value for key, value in row.kept.items()}
    row.custom_id = id_of(cells.get("custom_id"))
    if missing := [column for column in template.columns if name_of(column) not in cells]:
        row.problem = f"has no key {missing[0]!r}, only {listed(list(row.kept))}"
    else:
        pairs = zip(template.columns, template.names, strict=True)
        template.fill(row, [row.kept.get(column, cells[name]) for column, name in pairs])
    return row


def _request(row: Row, options: Options, keeps_all: bool) -> Row:
    if keeps_all:
        row.kept = dict(row.fields)
    fields = _identified(row, options).fields
    if not fields.keys() <= (known := _request_fields(fields)):
        others = {key: fields.pop(key) for key in list(fields) if key not in known}
        row.kept = row.kept or others
        row.problem = row.problem or _doubt(fields, list(others), options)
    if options.chat or options.embed or options.system is not None:
        for name in ("prompt", "messages"):
            if fields.get(name):
                fields |= options.fields_for(fields.pop(name))
                break
    return row


def _doubt(fields: dict[str, Any], others: list[str], options: Options) -> str | None:
    """Why it would be a guess to take these keys for data."""
    if fields.keys().isdisjoint((*CONTENT, "kind")):
        return (
            f"has no prompt, messages or input, but {listed(others)}: name the prompt's key with"
            " --column or --template"
        )
    if fields.get("input") is not None and not (options.embed or "kind" in fields):
        return f"input: give --embed to embed it; {AS_DATA}"
    for key in others:
        if len(key) < 64 and (meant := _meant_by(key)):
            return f"{key}: unknown field, which looks like {meant}; {AS_DATA}"
    return None


@lru_cache(4096)
def _meant_by(key: str) -> str | None:
    """A misspelt setting must not pass for data, as the answer would change in silence."""
    name = name_of(key)
    if _IN_OTHER_APIS.fullmatch(name):
        return "another API's setting"
    return next(iter(difflib.get_close_matches(name, _SETTINGS, 1, 0.88)), None)
