"""A tool call's arguments for models that write each in a tag: strings bare, the rest as JSON."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tokenq_worker.engines.vllm.grammars.lark import Lark
from tokenq_worker.engines.vllm.grammars.schemas import Schema, resolved, standalone
from tokenq_worker.engines.vllm.grammars.steering import steering_schema


class _Style(NamedTuple):
    before_name: str
    before_string: str
    """A regex for what stands between the name and a string."""
    before_other: str
    close: str
    padding: str = ""
    """A regex for what the model may write after a string, and the parser removes."""


def _deepseek(tag: str) -> _Style:
    return _Style(f'<{tag} name="', '" string="true">', '" string="false">', f"</{tag}>")


_BLANKS = r"[ \t\r\n]{0,8}"
_DSML = "\N{FULLWIDTH VERTICAL LINE}DSML\N{FULLWIDTH VERTICAL LINE}"
_GLM_VALUE = f"</arg_key>{_BLANKS}<arg_value>"
_STYLES = {
    "qwen_xml": _Style("<parameter=", r">\n?", r">\n?", "</parameter>", r"\n?"),
    "minimax_xml": _Style('<parameter name="', '">', '">', "</parameter>"),
    "deepseek_xml": _deepseek(f"{_DSML}parameter"),
    "deepseek_v4_1_xml": _deepseek(f"{_DSML} parameter"),
    "glm_xml": _Style("<arg_key>", _GLM_VALUE, _GLM_VALUE, "</arg_value>"),
    "kimi_k3_xml": _Style(
        '<|open|>argument key="',
        r'" type="string"<\|sep\|>',
        r'" type="(number|integer|boolean|null|object|array)"<\|sep\|>',
        "<|close|>argument<|sep|>",
    ),
}
_ANY_NAME = r'[^<>"\n]+'


def xml_arguments(lark: Lark, schema: Schema, style: str, ends: Sequence[str]) -> str:
    """The arguments, and one of `ends` after them."""
    if style not in _STYLES:
        raise ValueError(f"the worker's tool parser needs a grammar for {style}")
    root = steering_schema(schema)
    node = resolved(root, root)
    pieces = [
        _argument(lark, _STYLES[style], lark.literal(name), value, root)
        + ("" if name in node.get("required", ()) else "?")
        for name, value in node.get("properties", {}).items()
        if any(_branches(value, root))
    ]
    if (others := node.get("additionalProperties", True)) is not False:
        pieces.append(_argument(lark, _STYLES[style], lark.regex(_ANY_NAME), others, root) + "*")
    return " ".join([*pieces, _after_blanks(lark, lark.literal(*(end.lstrip() for end in ends)))])


def _argument(lark: Lark, style: _Style, name: str, schema: Any, root: Schema) -> str:
    forms = []
    for branch in _branches(schema, root):
        if branch.get("type") == "string":
            between = style.before_string
            value = lark.until(_string(lark, branch, style), [style.close])
        else:
            between = style.before_other
            inside = lark.json(standalone(branch, root))
            value = f"{inside} {_after_blanks(lark, lark.literal(style.close))}"
        opening = f"{lark.literal(style.before_name)} {name} {lark.regex(between)}"
        forms.append(f"{_after_blanks(lark, opening)} {value}")
    return lark.one_of(forms)


def _after_blanks(lark: Lark, terminals: str) -> str:
    return lark.terminal(f"{lark.regex(_BLANKS)} {terminals}")


def _branches(schema: Any, root: Schema) -> Iterator[Schema]:
    """Its alternatives, each of which is either of type `string` or allows no string."""
    node = resolved(schema, root)
    node = dict(node) if isinstance(node, dict) else {} if node else {"enum": []}
    if options := node.pop("anyOf", None) or node.pop("oneOf", None):
        for option in options:
            yield from _branches(node | option if isinstance(option, dict) else node, root)
    elif (values := [node["const"]] if "const" in node else node.get("enum")) is not None:
        if strings := [value for value in values if isinstance(value, str)]:
            yield {"type": "string", "enum": strings}
        if others := [value for value in values if not isinstance(value, str)]:
            yield {"enum": others}
    elif "allOf" in node and "type" not in node:
        yield node
    else:
        types = node.get("type", ["string", "number", "boolean", "null", "array", "object"])
        for name in [types] if isinstance(types, str) else types:
            yield node | {"type": name}


def _string(lark: Lark, schema: Schema, style: _Style) -> str:
    if "enum" in schema:
        text = (
            f"({' | '.join(lark.literal(value) or lark.regex('^$') for value in schema['enum'])})"
        )
    else:
        least = schema.get("minLength", 0)
        conditions = [lark.regex(f"(?s:.{{{least},{schema.get('maxLength', '')}}})")]
        if least and style.padding:  # which must not make up the length
            conditions.append(f"~{lark.regex(f'(?s:.{{{least - 1}}})' + style.padding)}")
        if (pattern := schema.get("pattern", "")).startswith("^") and pattern.endswith("$"):
            conditions.append(lark.regex(pattern))
        # Or a string that is too short could run on through the tag that was to close it.
        text = lark.terminal(" & ".join([*conditions, lark.text([style.close])]))
    return lark.terminal(f"{text} {lark.regex(style.padding)}" if style.padding else text)
