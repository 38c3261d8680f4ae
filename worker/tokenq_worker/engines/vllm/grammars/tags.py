"""Translates a structural tag, in which vLLM's parsers describe their tool calls, into Lark."""

from collections.abc import Sequence
from typing import Any

from tokenq_worker.engines.vllm.grammars.lark import Lark
from tokenq_worker.engines.vllm.grammars.xml import xml_arguments

Format = dict[str, Any]

_FREE_TEXT = ("any_text", "grammar")
"""The latter is in xgrammar's own language. What it stands for is checked when it is finished."""


def translate(lark: Lark, part: Format) -> str:
    match part["type"]:
        case "const_string":
            return lark.literal(part["value"])
        case "regex":
            return lark.regex(part["pattern"])
        case kind if kind in _FREE_TEXT:
            return lark.text(part.get("excludes", ()))
        case "json_schema":
            return _closed_by(lark, part, [""])
        case "sequence":
            return _sequence(lark, part["elements"])
        case "or":
            tags = [item for item in part["elements"] if item["type"] == "tag"]
            others = [translate(lark, item) for item in part["elements"] if item["type"] != "tag"]
            return lark.one_of([*_tags(lark, tags), *others])
        case "optional" | "star" | "plus" as kind:
            times = {"optional": "?", "star": "*", "plus": "+"}[kind]
            return lark.rule(lark.rule(translate(lark, part["content"])) + times)
        case "tag":
            return lark.one_of(_tags(lark, [part]))
        case "tags_with_separator":
            tag = lark.one_of(_tags(lark, part["tags"]))
            return _repeated(lark, part, tag, f"{lark.literal(part['separator'])} {tag}", "")
        case "triggered_tags":
            return _triggered(lark, part)
    raise ValueError(f"the worker's tool parser needs a grammar for {part['type']}")


def _sequence(lark: Lark, parts: Sequence[Format]) -> str:
    pieces, rest = [], list(reversed(parts))
    while rest:
        part = rest.pop()
        if rest and rest[-1]["type"] == "const_string":
            pieces.append(_closed_by(lark, part, [rest.pop()["value"]]))
        else:
            pieces.append(translate(lark, part))
    return lark.rule(" ".join(pieces).strip())


def _closed_by(lark: Lark, content: Format, ends: Sequence[str]) -> str:
    if content["type"] in _FREE_TEXT:
        return lark.until(translate(lark, content), ends)
    if content["type"] != "json_schema":
        return f"{translate(lark, content)} {lark.literal(*ends)}"
    schema, style = content["json_schema"], content.get("style", "json")
    schema = {"type": "object"} if schema is True else schema  # a tool that is not strict
    if style != "json":
        return xml_arguments(lark, schema, style, ends)
    return f"{lark.json(schema)} {lark.literal(*ends)}"


def _tags(lark: Lark, tags: Sequence[Format], after: str = "") -> list[str]:
    """An expression for those that begin with `after`, less that. Like ones share theirs."""
    begins: dict[str, list[str]] = {}
    for tag in tags:
        if tag["begin"].startswith(after):
            ends = tag["end"] if isinstance(tag["end"], list) else [tag["end"]]
            rest = _closed_by(lark, tag["content"], ends)
            begins.setdefault(rest, []).append(tag["begin"].removeprefix(after))
    return [f"{lark.literal(*texts)} {rest}".strip() for rest, texts in begins.items()]


def _triggered(lark: Lark, part: Format) -> str:
    """Free text, in which a trigger commits the model to one of the tags that begin with it."""
    text = lark.text(part.get("excludes", ()))
    tag_after_text = lark.one_of(
        f"{lark.until(text, [trigger])} {lark.one_of(_tags(lark, part['tags'], trigger))}"
        for trigger in part["triggers"]
    )
    first = lark.one_of(_tags(lark, part["tags"])) if part.get("at_least_one") else tag_after_text
    return _repeated(lark, part, first, tag_after_text, text)


def _repeated(lark: Lark, part: Format, first: str, further: str, rest: str) -> str:
    """`rest` is what follows the last tag, or stands alone if there is none."""
    tags = first if part.get("stop_after_first") else f"{first} {lark.rule(further)}* {rest}"
    return lark.one_of([tags] if part.get("at_least_one") else [tags, rest])
