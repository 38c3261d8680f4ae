"""Takes from a chat, as OpenAI's clients and frameworks write it, what tokenq has a use for.

They leave keys of their own in messages, parts and tools, and send them again on every turn. Those
are ignored. Values are left for the request's own validation.
"""

from collections.abc import Callable
from itertools import groupby
from typing import Any

from pydantic_core import to_json

from tokenq_schemas.errors import InvalidRequest
from tokenq_schemas.folding import Fields

_THOUGHTS = ("thinking", "reasoning", "redacted_thinking")


def tidy_chat(fields: Fields) -> None:
    fields["messages"] = _each(fields["messages"], _message, "role", str)
    if "tools" in fields:
        fields["tools"] = _each(fields["tools"], _tool, "function", dict)
    if isinstance(choice := fields.get("tool_choice"), dict):
        if choice.get("type") == "allowed_tools":
            _allow_tools(fields, choice.get("allowed_tools"))
        else:
            fields["tool_choice"] = _tool(choice)
    if fields.get("tool_choice") == "auto" and not fields.get("tools"):
        del fields["tool_choice"]


def _each(items: Any, tidy: Callable[[Fields], Fields], required: str, kind: type) -> Any:
    """Ends at the first item that lacks a `required` value of this kind, as validation will."""
    if not isinstance(items, list):
        return items
    kept = []
    for item in items:
        kept.append(tidy(item) if isinstance(item, dict) else item)
        if not (isinstance(item, dict) and isinstance(item.get(required), kind)):
            break
    return kept


def _only(value: Any, *keys: str) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: value[key] for key in keys if value.get(key) is not None}


def _message(sent: Fields) -> Fields:
    message: Fields = _only(sent, "role", "content")
    message |= {key: sent[key] for key in ("name", "tool_call_id") if sent.get(key)}
    if calls := sent.get("tool_calls"):
        message["tool_calls"] = _each(calls, _call, "function", dict)
    reasoning = sent.get("reasoning_content") or sent.get("reasoning")
    if isinstance(parts := message.get("content"), list):
        message["content"], thought = _parts(parts)
        reasoning = reasoning or thought
    if reasoning and isinstance(reasoning, str):
        message["reasoning"] = reasoning
    return message


def _parts(sent: list[Any]) -> tuple[list[Any], str]:
    """The content, and the reasoning that was among it."""
    parts: list[Any] = []
    thoughts = []
    for are_strings, run in groupby(sent, lambda part: isinstance(part, str)):
        for part in [{"type": "text", "text": "\n".join(run)}] if are_strings else run:
            if not (isinstance(part, dict) and isinstance(part.get("type"), str)):
                return [*parts, part], ""
            if (kind := part["type"]) in _THOUGHTS:
                thoughts.append(part.get(kind) or part.get("text"))
            elif kind == "refusal":
                parts.append({"type": "text", "text": part.get("refusal")})
            elif kind == "image_url":
                image = {"url": url} if isinstance(url := part.get(kind), str) else url
                parts.append({"type": kind, kind: _only(image, "url", "detail")})
            else:
                parts.append(_only(part, "type", "text"))
    return parts, "\n".join(thought for thought in thoughts if isinstance(thought, str))


def _call(sent: Fields) -> Fields:
    function = _only(sent.get("function"), "name", "arguments")
    if isinstance(function, dict) and isinstance(function.setdefault("arguments", "{}"), dict):
        function["arguments"] = to_json(function["arguments"]).decode()
    return {"type": "function", **_only(sent, "id", "type"), "function": function}


def _tool(sent: Fields) -> Fields:
    function = _only(sent.get("function"), "name", "description", "parameters", "strict")
    return {**_only(sent, "type"), "function": function}


def _allow_tools(fields: Fields, allowed: Any) -> None:
    """The model is shown only the tools that it may call."""
    try:
        names = {tool["function"]["name"] for tool in allowed["tools"]}
        fields["tool_choice"] = allowed["mode"]
    except (LookupError, TypeError):
        raise InvalidRequest(
            "tool_choice.allowed_tools: needs a mode, and tools that each name a function"
        ) from None
    try:
        kept = [tool for tool in fields.get("tools", ()) if tool["function"]["name"] in names]
    except (LookupError, TypeError):
        return  # validation says what is wrong with them
    if len({tool["function"]["name"] for tool in kept}) < len(names):
        raise InvalidRequest("tool_choice.allowed_tools: names a function that is not in tools")
    fields["tools"] = kept
