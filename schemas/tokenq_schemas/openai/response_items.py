"""Turns the items and tools of OpenAI's Responses API into those of a chat.

Keys that a chat has no use for are ignored, as clients send an answer's items back as they came.
Values are left for the request's own validation.
"""

from typing import Any

from tokenq_schemas.errors import InvalidRequest
from tokenq_schemas.openai.requests import Fields

_TEXT_KEYS = {
    **dict.fromkeys(("input_text", "output_text", "reasoning_text", "summary_text"), "text"),
    "refusal": "refusal",
}
_ROLES = ("system", "developer", "user", "assistant")


def messages_of(items: object) -> list[Fields]:
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    messages: list[Fields] = []
    for at, item in enumerate(_objects(items, "input")):
        where, kind = f"input.{at}", item.get("type") or "message"
        if kind == "message":
            if (role := item.get("role")) not in _ROLES:
                raise InvalidRequest(f"{where}.role: must be one of {', '.join(_ROLES)}")
            text = _text(item.get("content"), f"{where}.content")
            if role == "assistant":
                _turn(messages, "content")["content"] = text
            else:
                messages.append({"role": role, "content": text})
        elif kind == "reasoning":
            parts = item.get("content") or item.get("summary") or []
            if text := _text(parts, f"{where}.content"):
                _turn(messages, "reasoning", "content", "tool_calls")["reasoning"] = text
        elif kind == "function_call":
            function = {key: _string(item, key, where) for key in ("name", "arguments")}
            call = {"id": _string(item, "call_id", where), "type": "function", "function": function}
            _turn(messages).setdefault("tool_calls", []).append(call)
        elif kind == "function_call_output":
            text, call_id = (
                _text(item.get("output"), f"{where}.output"),
                _string(item, "call_id", where),
            )
            messages.append({"role": "tool", "tool_call_id": call_id, "content": text})
        else:
            raise InvalidRequest(
                f"{where}: items of type {kind!r:.60} are not supported, only message, reasoning,"
                " function_call and function_call_output"
            )
    return messages


def tools_of(tools: object, where: str = "tools") -> list[Fields]:
    return [tool_of(tool, f"{where}.{at}") for at, tool in enumerate(_objects(tools, where))]


def tool_of(tool: Fields, where: str) -> Fields:
    if (kind := tool.get("type")) != "function":
        raise InvalidRequest(
            f"{where}: tools of type {kind!r:.60} are not supported, only those of type 'function'"
        )
    if "function" in tool:  # in a chat's form already
        return tool
    keys = ("description", "parameters", "strict")
    function = {key: tool[key] for key in keys if tool.get(key) is not None}
    # Unlike in a chat, a tool need not ask to be strict. A closed schema is written for that.
    if (
        isinstance(schema := tool.get("parameters"), dict)
        and schema.get("additionalProperties") is False
    ):
        function.setdefault("strict", True)
    return {"type": "function", "function": {"name": _string(tool, "name", where), **function}}


def _turn(messages: list[Fields], *lacking: str) -> Fields:
    """The assistant's message that the next item belongs to: in a chat, one holds a whole turn."""
    if not messages or messages[-1]["role"] != "assistant" or messages[-1].keys() & lacking:
        messages.append({"role": "assistant"})
    return messages[-1]


def _text(content: object, where: str) -> str:
    if isinstance(content, str):
        return content
    texts = []
    for at, part in enumerate(_objects(content, where, "text or a list of parts")):
        if not isinstance(kind := part.get("type"), str) or kind not in _TEXT_KEYS:
            raise InvalidRequest(
                f"{where}.{at}: parts of type {kind!r:.60} are not supported, only input_text and"
                " output_text"
            )
        texts.append(_string(part, _TEXT_KEYS[kind], f"{where}.{at}"))
    return "\n".join(texts)  # as vLLM joins the parts of a chat's message


def _objects(value: Any, where: str, what: str = "a list of objects") -> list[Fields]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise InvalidRequest(f"{where}: must be {what}")
    return value


def _string(item: Fields, key: str, where: str) -> str:
    if not isinstance(value := item.get(key), str):
        raise InvalidRequest(f"{where}.{key}: must be a string")
    return value
