"""The input items and tools of OpenAI's Responses API, and the chat that they make.

Keys that a chat has no use for are ignored, as clients send an answer's items back as they came.
"""

from typing import Any

from tokenq_schemas.errors import InvalidRequest
from tokenq_schemas.images import check_inline
from tokenq_schemas.openai.requests import Fields

_TEXT_KEYS = {
    **dict.fromkeys(("input_text", "output_text", "reasoning_text", "summary_text"), "text"),
    "refusal": "refusal",
}
_ROLES = ("system", "developer", "user", "assistant")
_DETAILS = ("low", "high", "original")
_LONGEST_ID = 128


def items_of(sent: object) -> list[Fields]:
    """The items of a request's `input`, checked and in the one form in which they are stored."""
    if isinstance(sent, str):
        sent = [{"role": "user", "content": sent}] if sent else []
    items = []
    for at, given in enumerate(_objects(sent, "input")):
        items.append(item := _item(given, f"input.{at}"))
        if isinstance(name := given.get("id"), str) and 0 < len(name) <= _LONGEST_ID:
            item["id"] = name
    return items


def _item(item: Fields, where: str) -> Fields:
    kind = item.get("type") or ("message" if item.keys() - {"id", "type"} else "item_reference")
    if kind == "message":
        if (role := item.get("role")) not in _ROLES:
            raise InvalidRequest(f"{where}.role: must be one of {', '.join(_ROLES)}")
        text_type = "output_text" if role == "assistant" else "input_text"
        parts = _parts(item.get("content"), text_type, f"{where}.content")
        return {"type": kind, "role": role, "content": parts}
    if kind == "reasoning":
        return {"type": kind} | {
            key: _parts(item.get(key) or [], text_type, f"{where}.{key}")
            for key, text_type in (("summary", "summary_text"), ("content", "reasoning_text"))
        }
    if kind == "function_call":
        keys = ("call_id", "name", "arguments")
        return {"type": kind} | {key: _string(item, key, where) for key in keys}
    if kind == "function_call_output":
        if not isinstance(output := item.get("output"), str):
            output = _parts(output, "input_text", f"{where}.output")
        return {"type": kind, "call_id": _string(item, "call_id", where), "output": output}
    if kind == "item_reference":
        return {"type": kind, "id": _string(item, "id", where)}
    raise InvalidRequest(
        f"{where}: items of type {kind!r:.60} are not supported, only message, reasoning,"
        " function_call, function_call_output and item_reference"
    )


def _parts(content: object, text_type: str, where: str) -> list[Fields]:
    if isinstance(content, str):
        return [text_part(text_type, content)]
    parts = []
    for at, part in enumerate(_objects(content, where, "text or a list of parts")):
        if (kind := part.get("type")) == "input_image" and text_type == "input_text":
            parts.append(_image(part, f"{where}.{at}"))
        elif isinstance(kind, str) and kind in _TEXT_KEYS:
            parts.append(text_part(text_type, _string(part, _TEXT_KEYS[kind], f"{where}.{at}")))
        else:
            images = " and input_image" if text_type == "input_text" else ""
            raise InvalidRequest(
                f"{where}.{at}: parts of type {kind!r:.60} are not supported here, only"
                f" {text_type}{images}"
            )
    return parts


def _image(part: Fields, where: str) -> Fields:
    if not isinstance(url := part.get("image_url"), str):
        raise InvalidRequest(
            f"{where}: an 'input_image' needs a data URL in image_url, not a file_id"
        )
    try:
        check_inline(url)  # the chat's own check would name a field that was not sent
    except ValueError as error:
        raise InvalidRequest(f"{where}.image_url: {error}") from None
    detail = part["detail"] if part.get("detail") in _DETAILS else "auto"
    return {"type": "input_image", "image_url": url, "detail": detail}


def text_part(kind: str, text: str) -> Fields:
    if kind == "output_text":
        return {"type": kind, "text": text, "annotations": []}
    return {"type": kind, "text": text}


def messages_of(items: list[Fields]) -> list[Fields]:
    """Of items from `items_of` or from an answer."""
    messages: list[Fields] = []
    for at, item in enumerate(items):
        if (kind := item["type"]) == "message":
            if item["role"] == "assistant":
                _turn(messages, "content")["content"] = _content(item["content"])
            else:
                messages.append({"role": item["role"], "content": _content(item["content"])})
        elif kind == "reasoning":
            if text := _content(item["content"] or item["summary"]):
                _turn(messages, "reasoning", "content", "tool_calls")["reasoning"] = text
        elif kind == "function_call":
            function = {"name": item["name"], "arguments": item["arguments"]}
            call = {"id": item["call_id"], "type": "function", "function": function}
            _turn(messages).setdefault("tool_calls", []).append(call)
        elif kind == "function_call_output":
            content = _content(item["output"])
            messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": content})
        else:
            raise InvalidRequest(f"input.{at}: a batch cannot have items of type {kind!r}")
    return messages


def _turn(messages: list[Fields], *lacking: str) -> Fields:
    """The assistant's message that the next item belongs to: in a chat, one holds a whole turn."""
    if not messages or messages[-1]["role"] != "assistant" or messages[-1].keys() & lacking:
        messages.append({"role": "assistant"})
    return messages[-1]


def _content(parts: str | list[Fields]) -> str | list[Fields]:
    if isinstance(parts, str):
        return parts
    if all("text" in part for part in parts):
        return "\n".join(part["text"] for part in parts)  # as vLLM joins the parts of a message
    return [
        {"type": "text", "text": part["text"]}
        if "text" in part
        else {"type": "image_url", "image_url": {"url": part["image_url"]}}
        for part in parts
    ]


def tools_of(tools: object, where: str = "tools") -> list[Fields]:
    return [_tool(tool, f"{where}.{at}") for at, tool in enumerate(_objects(tools, where))]


def choice_of(choice: Fields) -> Fields:
    if (kind := choice.get("type")) != "allowed_tools":
        return _tool(choice, "tool_choice")
    tools = tools_of(choice.get("tools"), "tool_choice.tools")
    return {"type": kind, kind: {"mode": choice.get("mode") or "auto", "tools": tools}}


def _tool(tool: Fields, where: str) -> Fields:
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


def _objects(value: Any, where: str, what: str = "a list of objects") -> list[Fields]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise InvalidRequest(f"{where}: must be {what}")
    return value


def _string(item: Fields, key: str, where: str) -> str:
    if not isinstance(value := item.get(key), str):
        raise InvalidRequest(f"{where}.{key}: must be a string")
    return value
