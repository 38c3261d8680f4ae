"""Finding one's way in a JSON schema, and reading it as its generator meant it."""

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote

Schema = dict[str, Any]
Path = tuple[str | int, ...]

COMBINING = ("allOf", "anyOf", "oneOf")
REGEX_PIECE = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\(\?<?[=!]|.", re.DOTALL)
"""An escape, a class, the opening of a lookaround, or a character."""

_NAMING = ("properties", "patternProperties", "$defs", "definitions")
_NESTING = ("items", "prefixItems", "additionalItems", "additionalProperties")
_NEEDS_ESCAPE = re.compile(r"(\\[wdsWDS])-|\\.|(\[)", re.DOTALL)
_POINTER = re.compile(r'(?<="\$ref": ")#(?=[/"])')


def subschemas(node: Schema) -> Iterator[tuple[Path, Schema]]:
    """Those that are one level down and that a grammar follows."""
    for keyword in (*_NAMING, *COMBINING, *_NESTING):
        value = node.get(keyword)
        children: list[tuple[Path, Any]] = [((keyword,), value)]
        if isinstance(value, list):
            children = [((keyword, at), child) for at, child in enumerate(value)]
        elif isinstance(value, dict) and keyword in _NAMING:
            children = [((keyword, name), child) for name, child in value.items()]
        yield from ((path, child) for path, child in children if isinstance(child, dict))


def walk(node: Schema) -> Iterator[Schema]:
    yield node
    for _, child in subschemas(node):
        yield from walk(child)


def target(node: Schema, root: Schema) -> Any:
    """What its `$ref` points to, if that is a JSON pointer."""
    first, *parts = unquote(str(node.get("$ref"))).split("/")
    found: Any = root if first == "#" else None
    for part in parts if found else ():
        part = part.replace("~1", "/").replace("~0", "~")
        found = found[int(part) if isinstance(found, list) else part]
    return found


def resolved(node: Any, root: Schema) -> Any:
    """`node` with what it refers to, by `$ref` or by an `allOf` that only wraps one."""
    if not isinstance(node, dict):
        return node
    wraps = len(node.get("allOf", ())) == 1 and "type" not in node
    keyword, inner = ("allOf", node["allOf"][0]) if wraps else ("$ref", target(node, root))
    if not isinstance(inner, dict):
        return node
    return resolved(inner, root) | {name: node[name] for name in node if name != keyword}


def standalone(node: Schema, root: Schema) -> Schema:
    """A part of `root` as a schema of its own, in which its pointers still lead where they did."""
    if not _POINTER.search(json.dumps(node)):
        return node
    whole = node | {"$defs": {"root": {name: root[name] for name in root if name != "$id"}}}
    moved: Schema = json.loads(_POINTER.sub("#/$defs/root", json.dumps(whole)))
    return moved


def tidied(schema: Schema) -> Schema:
    """A copy without the slips that other tools accept, and whose meaning is plain."""
    tidy: Schema = json.loads(json.dumps(schema))
    for node in walk(tidy):
        for keyword in [name for name in node if node[name] is None and name != "const"]:
            del node[keyword]
        if isinstance(node.get("required"), bool):
            del node["required"]
        if isinstance(reference := node.get("$ref"), str):
            node["$ref"] = quote(reference, safe="#/%~$:")
        if isinstance(pattern := node.get("pattern"), str):
            node["pattern"] = "".join(map(_as_in_rust, REGEX_PIECE.findall(pattern)))
            if node.get("format") in ("time", "date-time"):  # the pattern says if a zone follows
                del node["format"]
    return tidy


def _as_in_rust(piece: str) -> str:
    """In a class, JavaScript and Python take `[`, and `-` after `\\w`, for themselves."""

    def escaped(found: re.Match[str]) -> str:
        return f"{found[1]}\\-" if found[1] else "\\[" if found[2] else found[0]

    return "[" + _NEEDS_ESCAPE.sub(escaped, piece[1:]) if piece.startswith("[") else piece
