"""The part of a JSON schema that a grammar can follow."""

import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from llguidance import LLMatcher

from tokenq_worker.engines.vllm.grammars.schemas import (
    COMBINING,
    REGEX_PIECE,
    Schema,
    resolved,
    target,
    tidied,
    walk,
)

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


def steering_schema(schema: Schema) -> Schema:
    """A copy that llguidance takes in its lenient mode, where it skips keywords that it lacks."""
    schema = tidied(schema)
    schema.pop("$schema", None)
    nodes = list(walk(schema))
    # An object that several schemas describe together would lose the properties of the others.
    partial = {id(part) for node in nodes if _is_combined(node) for part in _parts(node, schema)}
    for node in nodes:
        if node.get("not") in ({}, True):  # zod's way to write "undefined"
            node["enum"] = []
        _drop_what_is_too_large(node)
        _allow_negative_multiples(node)
        _spell_out_names(node, schema)
        _loosen_pattern(node)
        if isinstance(name := node.get("format"), str) and name in _PYDANTIC_FORMATS:
            node["allOf"] = [*node.get("allOf", ()), _PYDANTIC_FORMATS[name]]
        if id(node) not in partial and _lists_its_properties(node, is_root=node is schema):
            node.setdefault("additionalProperties", False)  # or models add ones of their own
    return schema


def _parts(node: Any, root: Schema) -> Iterator[Schema]:
    """It and all that describe the same value."""
    if isinstance(node, dict):
        yield node
        for part in (target(node, root), *(p for name in COMBINING for p in node.get(name, ()))):
            yield from _parts(part, root)


def _is_combined(node: Schema) -> bool:
    parts = len(node.get("allOf", ()))
    parts += sum(keyword in node for keyword in ("anyOf", "oneOf", "$ref"))
    return parts + ("properties" in node or "required" in node) > 1


def _lists_its_properties(node: Schema, is_root: bool) -> bool:
    """With none listed, it is a tool that takes no arguments, or else a free-form object."""
    if node.keys() & {"minProperties", "unevaluatedProperties", "if", "dependentRequired"}:
        return False
    listed = node.get("properties") or {}
    return bool(
        listed or node.get("patternProperties") or (is_root and "properties" in node)
    ) and all(name in listed for name in node.get("required", ()))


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


def _loosen_pattern(node: Schema) -> None:
    """To one that matches more: without its lookarounds, or else to none."""
    if "pattern" not in node or _compiles(pattern=node["pattern"]):
        return
    kept, depth = "", 0
    for piece in REGEX_PIECE.findall(node.pop("pattern")):
        if depth or piece.startswith("(?"):  # any other group begins with a piece of just "("
            depth += piece.startswith("(") - (piece == ")")
        elif piece not in (r"\b", r"\B"):
            kept += piece
    if _compiles(pattern=kept):
        node["pattern"] = kept
