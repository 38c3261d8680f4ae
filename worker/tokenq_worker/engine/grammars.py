"""Refuses grammars that are small to write and take minutes to compile.

The engine compiles them on a few threads that nothing can interrupt, so one would hold up every
other job with a grammar.
"""

import json
from collections.abc import Iterator
from typing import Any

from tokenq_schemas import limits
from tokenq_schemas.errors import InvalidRequest


def check_grammar(field: str, grammar: object) -> None:
    """Takes a regex as `{"pattern": ...}`, a JSON schema, or any JSON that holds schemas."""
    pattern_chars, bounds = 0, set()
    for node in _objects(grammar):
        if isinstance(target := node.get("$ref"), str) and not target.startswith("#"):
            raise InvalidRequest(f"{field}: a $ref must point into the same schema")
        if isinstance(pattern := node.get("pattern"), str):
            pattern_chars += len(pattern)
        if isinstance(patterns := node.get("patternProperties"), dict):
            pattern_chars += sum(map(len, patterns))
        if "minLength" in node or "maxLength" in node:
            bounds.add(json.dumps([node.get("minLength"), node.get("maxLength")]))
        if isinstance(properties := node.get("properties"), dict):
            _at_most(field, len(properties), limits.MAX_PROPERTIES, "properties in one object")
            if "minProperties" in node or "maxProperties" in node:
                what = "properties beside minProperties or maxProperties"
                _at_most(field, len(properties), limits.MAX_COUNTED_PROPERTIES, what)
    _at_most(field, pattern_chars, limits.MAX_PATTERN_CHARS, "characters of patterns")
    _at_most(field, len(bounds), limits.MAX_LENGTH_BOUNDS, "different bounds on string lengths")


def _objects(value: object) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _objects(item)


def _at_most(field: str, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InvalidRequest(f"{field}: has {count} {what}; the limit is {limit}")
