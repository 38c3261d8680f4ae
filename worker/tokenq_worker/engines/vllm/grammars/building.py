"""From a job's constraint to a grammar that is known to compile, or to a refusal that says why."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace

from llguidance import LLMatcher, LLParserLimits

from tokenq_schemas.errors import InvalidRequest
from tokenq_worker.engines.vllm.grammars.lark import Lark
from tokenq_worker.engines.vllm.grammars.schemas import Path, Schema, standalone, subschemas
from tokenq_worker.engines.vllm.grammars.tags import translate
from tokenq_worker.engines.vllm.grammars.validation import check_schema, pointer

LIMITS = LLParserLimits(
    max_items_in_row=100_000,  # an object takes four for each optional property
    step_max_items=500_000,
    verbose_errors=False,  # or they quote the output
)

_COMPACT = {"whitespace_flexible": False}
# Inside its own markup a model keeps to the spacing that it was trained on.
_SPACED = _COMPACT | {"item_separator": ", ?", "key_separator": ": ?"}
_INLINE_SCHEMA = re.compile(r"%json (?=\{)")
_SOURCE_PLACE = re.compile(r"^at \d+\(\d+\): (failed to compile JSON schema: )?")
_SOURCE_LINE = re.compile(r"\n +\d+ \| .*", re.DOTALL)


@dataclass(frozen=True)
class Constraint:
    field: str
    """The part of the request that it comes from."""
    kind: str
    """`json`, `regex`, `choice`, or from a parser `structural_tag` or `grammar`."""
    text: str
    """JSON, but for a regex and a grammar."""
    schemas: tuple[tuple[str, str], ...]
    """The job's own schemas, as JSON, each after the field that holds it."""
    any_whitespace: bool = False
    salt: str | None = None
    """Work is shared only between jobs that have the same."""


def build(constraint: Constraint) -> str:
    """Raises InvalidRequest. Time, memory and depth of recursion have no bound here."""
    for field, schema in constraint.schemas:
        check_schema(field, schema, constraint.salt)
    try:
        grammar = _write(constraint)
        if not (problem := _problem(grammar)):
            return grammar
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        problem = str(error)  # a tool that is not strict may have anything for a schema
    for field, schema in constraint.schemas:
        root = json.loads(schema)
        if fault := _fault(root, root, ()):
            raise InvalidRequest(f"{field}: the model cannot be held to {fault}")
    raise InvalidRequest(f"{constraint.field}: {problem}")


def compilable(constraint: Constraint) -> str:
    """Of schemas by name, the names of those that a grammar can follow. Both are JSON."""
    names = []
    for name, schema in json.loads(constraint.text).items():
        text = json.dumps(schema)
        with suppress(InvalidRequest):
            check_schema(constraint.field, text, constraint.salt)
            build(replace(constraint, text=text))
            names.append(name)
    return json.dumps(names)


def _write(constraint: Constraint) -> str:
    kind, text = constraint.kind, constraint.text
    spacing = _COMPACT if kind == "json" else _SPACED
    lark = Lark({} if constraint.any_whitespace else spacing)
    match kind:
        case "json":
            return lark.finish(lark.json(json.loads(text)))
        case "regex":
            return lark.finish(lark.regex(text))
        case "choice":
            return lark.finish(lark.literal(*json.loads(text)))
        case "structural_tag":
            return lark.finish(translate(lark, json.loads(text)["format"]))
    pieces, end = [], 0
    while inline := _INLINE_SCHEMA.search(text, end):
        pieces.append(text[end : inline.start()])
        schema, end = json.JSONDecoder().raw_decode(text, inline.end())
        pieces.append(lark.inline_json(schema))
    return "".join([*pieces, text[end:]])


def _problem(grammar: str) -> str:
    failed, messages = LLMatcher.validate_grammar_with_warnings(grammar, limits=LIMITS)
    if not failed:
        return ""
    return " ".join(_SOURCE_LINE.sub("", _SOURCE_PLACE.sub("", messages[0])).split())[:500]


def _schema_problem(node: Schema, root: Schema) -> str:
    lark = Lark(_COMPACT)
    return _problem(lark.finish(lark.json(standalone(node, root))))


def _fault(node: Schema, root: Schema, path: Path) -> str:
    """The innermost keyword that cannot be compiled, and why."""
    if not (problem := _schema_problem(node, root)):
        return ""
    for step, child in subschemas(node):
        if fault := _fault(child, root, (*path, *step)):
            return fault
    for keyword in sorted(node, key="type".__eq__):
        if not _schema_problem({k: v for k, v in node.items() if k != keyword}, root):
            return f"{pointer((*path, keyword))}: {problem}"
    return f"{pointer(path)}: {problem}"
