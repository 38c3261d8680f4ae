"""The part of a JSON schema that a grammar can follow."""

import json
import re
from collections.abc import Iterator
from copy import deepcopy
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

from llguidance import LLMatcher

Schema = dict[str, Any]
Path = tuple[str | int, ...]

_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_COMBINED_SCHEMAS = ("allOf", "anyOf", "oneOf")
_NESTED_SCHEMAS = ("items", "prefixItems", "additionalItems", "additionalProperties")
_MOST_ITEMS = 10_000  # a grammar has a rule for each
_MOST_LISTED = 500
_MOST_EXACT = 2**53  # llguidance reads numbers as floats
_NUMBER_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_HEX = "[0-9a-fA-F]"
_PYDANTIC_FORMATS: dict[str, Schema] = {
    "ipvanyaddress": {"anyOf": [{"format": "ipv4"}, {"format": "ipv6"}]},
    **{
        f"uuid{version}": {
            "pattern": f"^{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}"
            f"-[89abAB]{_HEX}{{3}}-{_HEX}{{12}}$"
        }
        for version in range(1, 9)
    },
}
_REGEX_PIECE = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\(\?<?[=!]|.", re.DOTALL)


def steering_schema(schema: Schema) -> Schema:
    """A copy that llguidance takes in its lenient mode, where it skips keywords that it lacks."""
    schema = deepcopy(schema)
    schema.pop("$schema", None)
    nodes = list(_walk(schema))
    # An object that several schemas describe together would lose the properties of the others.
    close = not any(map(_is_combined, nodes))
    for node in nodes:
        _drop_what_is_too_large(node)
        _allow_negative_multiples(node)
        _spell_out_names(node, schema)
        if isinstance(pattern := node.get("pattern"), str) and not _compiles(pattern=pattern):
            node["pattern"] = _without_lookarounds(pattern)
        if isinstance(name := node.get("format"), str) and name in _PYDANTIC_FORMATS:
            node["allOf"] = [*node.get("allOf", ()), _PYDANTIC_FORMATS[name]]
        if close and _lists_its_properties(node):  # or models add ones that nobody asked for
            node.setdefault("additionalProperties", False)
    return schema


def subschemas(node: Schema) -> Iterator[tuple[Path, Schema]]:
    """Those that are one level down and that a grammar follows."""
    for keyword in (*_NAMED_SCHEMAS, *_COMBINED_SCHEMAS, *_NESTED_SCHEMAS):
        value = node.get(keyword)
        children: list[tuple[Path, Any]] = [((keyword,), value)]
        if isinstance(value, list):
            children = [((keyword, at), child) for at, child in enumerate(value)]
        elif isinstance(value, dict) and keyword in _NAMED_SCHEMAS:
            children = [((keyword, name), child) for name, child in value.items()]
        yield from ((path, child) for path, child in children if isinstance(child, dict))


def resolved(node: Any, root: Schema) -> Any:
    """`node` with what its `$ref` points to, if that is a JSON pointer."""
    target = node.get("$ref") if isinstance(node, dict) else None
    if not isinstance(target, str) or not target.startswith("#/"):
        return node
    found: Any = root
    for part in unquote(target).split("/")[1:]:
        part = part.replace("~1", "/").replace("~0", "~")
        found = found[int(part) if isinstance(found, list) else part]
    siblings = {keyword: value for keyword, value in node.items() if keyword != "$ref"}
    return resolved(found, root) | siblings if isinstance(found, dict) else found


def with_definitions(node: Schema, root: Schema) -> Schema:
    """A part of `root` as a schema of its own."""
    return {name: root[name] for name in ("$defs", "definitions") if name in root} | node


def _walk(node: Schema) -> Iterator[Schema]:
    yield node
    for _, child in subschemas(node):
        yield from _walk(child)


def _is_combined(node: Schema) -> bool:
    parts = len(node.get("allOf", ()))
    parts += sum(keyword in node for keyword in ("anyOf", "oneOf", "$ref"))
    return parts + ("properties" in node or "required" in node) > 1


def _lists_its_properties(node: Schema) -> bool:
    if node.keys() & {"minProperties", "unevaluatedProperties", "if", "dependentRequired"}:
        return False
    listed = node.get("properties") or {}
    return bool(node.keys() & {"properties", "patternProperties"}) and all(
        name in listed for name in node.get("required", ())
    )


def _drop_what_is_too_large(node: Schema) -> None:
    limits = {"maxItems": _MOST_ITEMS, "maxLength": 2**31}
    for keyword, most in (limits | dict.fromkeys(_NUMBER_BOUNDS, _MOST_EXACT)).items():
        if isinstance(bound := node.get(keyword), int | float) and abs(bound) > most:
            del node[keyword]
    if "multipleOf" in node and not _compiles(multipleOf=node["multipleOf"]):
        del node["multipleOf"]


def _allow_negative_multiples(node: Schema) -> None:
    """llguidance knows of none. Few are listed; many are left to the check of the answer."""
    least = node.get("minimum", node.get("exclusiveMinimum"))
    if "multipleOf" not in node or (least is not None and least >= 0):
        return
    factor = node.pop("multipleOf")
    negative: Schema = {"exclusiveMaximum": 0}
    if least is not None and -least / factor <= _MOST_LISTED:
        multiples = (-Decimal(str(factor)) * n for n in range(1, int(-least / factor) + 2))
        negative = {"enum": [int(each) if each % 1 == 0 else float(each) for each in multiples]}
    either = {"anyOf": [{"minimum": 0, "multipleOf": factor}, negative]}
    node["allOf"] = [*node.get("allOf", ()), either]


def _spell_out_names(node: Schema, root: Schema) -> None:
    """`propertyNames`, as pydantic writes it for a dict whose keys are an enum or have a form."""
    names = resolved(node.get("propertyNames"), root)
    if not isinstance(names, dict) or node.keys() & {"properties", "patternProperties"}:
        return
    values = node.get("additionalProperties", True)
    if allowed := names.get("enum") or ("const" in names and [names["const"]]):
        node["properties"] = dict.fromkeys(map(str, allowed), values)
    elif "pattern" in names and _compiles(pattern=names["pattern"]):
        node["patternProperties"] = {names["pattern"]: values}
    else:
        return
    node["additionalProperties"] = False


def _compiles(**schema: object) -> bool:
    return not LLMatcher.validate_grammar(LLMatcher.grammar_from_json_schema(json.dumps(schema)))


def _without_lookarounds(pattern: str) -> str:
    """Matches all that `pattern` does, and more."""
    kept, depth = [], 0
    for piece in _REGEX_PIECE.findall(pattern):
        if depth or piece.startswith("(?"):  # any other group begins with a piece of just "("
            depth += piece.startswith("(") - (piece == ")")
        elif piece not in (r"\b", r"\B"):
            kept.append(piece)
    return "".join(kept)
