"""Anthropic's turns as the messages of a chat."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from json import dumps

from tokenq_schemas.anthropic.content import Block, TextBlock, ToolResultBlock, Turn
from tokenq_schemas.chat import Message, MessageToolCall, Part
from tokenq_schemas.errors import InvalidRequest

_BILLING = "x-anthropic-billing-header"
"""Starts a block of Claude Code's that differs in each request, so no prefix would be cached."""
_ONLY_IN = {"tool_use": "assistant", "tool_result": "user"}


def messages_of(system: str | list[TextBlock], turns: list[Turn]) -> list[Message]:
    """Turns of one role in a row are one. A later system turn is the user's, as many templates
    refuse it, and moving it to the start would change the prefix.
    """
    messages: list[Message] = []
    for role, run in groupby(_blocks_by_role(system, turns), lambda pair: pair[0]):
        blocks = [block for _, block in run]
        messages += [_answer(blocks)] if role == "assistant" else _question(role, blocks)
    return messages


def _blocks_by_role(
    system: str | list[TextBlock], turns: list[Turn]
) -> Iterator[tuple[str, Block]]:
    yield from (("system", block) for block in _blocks(system, is_system=True))
    has_begun = False
    for at, turn in enumerate(turns):
        is_system = turn["role"] == "system"
        has_begun |= not is_system
        role = "user" if is_system and has_begun else turn["role"]
        for block in _blocks(turn["content"], is_system):
            if _ONLY_IN.get(block["type"], role) != role:
                raise InvalidRequest(f"messages.{at}: a {role} turn cannot hold {block['type']}")
            yield role, block


def _blocks(content: str | Iterable[Block], is_system: bool = False) -> Iterator[Block]:
    for block in [TextBlock(type="text", text=content)] if isinstance(content, str) else content:
        if block["type"] != "text":
            yield block
        elif is_system and block["text"].startswith(_BILLING):
            if rest := block["text"].partition("\n")[2].lstrip():  # a proxy has joined the blocks
                yield TextBlock(type="text", text=rest)
        elif block["text"]:
            yield block


def _question(role: str, blocks: list[Block]) -> list[Message]:
    """A tool's images follow in the user's message, where every template looks for them."""
    messages: list[Message] = []
    parts: list[Part] = []
    for block in blocks:
        if block["type"] == "tool_result":
            shown = _parts(_blocks(block.get("content") or ()))
            messages.append(_result(block, shown))
            parts += (part for part in shown if part["type"] != "text")
        else:
            parts += _parts([block])
    if parts:
        messages.append({"role": "user" if role == "user" else "system", "content": _joined(parts)})
    return messages


def _result(block: ToolResultBlock, parts: list[Part]) -> Message:
    text = "Error: " + _text(parts) if block.get("is_error") else _text(parts)
    return {"role": "tool", "tool_call_id": block["tool_use_id"], "content": text}


def _answer(blocks: list[Block]) -> Message:
    message: Message = {"role": "assistant", "content": _joined(_parts(blocks))}
    if thought := "".join(
        block.get("thinking", "") for block in blocks if block["type"] == "thinking"
    ):
        message["reasoning"] = thought
    calls: list[MessageToolCall] = [
        {
            "id": block["id"],
            "type": "function",
            "function": {
                "name": block["name"],
                "arguments": dumps(block["input"], ensure_ascii=False),
            },
        }
        for block in blocks
        if block["type"] == "tool_use"
    ]
    if calls:
        message["tool_calls"] = calls
    return message


def _parts(blocks: Iterable[Block]) -> list[Part]:
    parts: list[Part] = []
    for block in blocks:
        if block["type"] == "image":
            parts.append({"type": "image_url", "image_url": {"url": block["source"]["data"]}})
        elif text := "\n".join(filter(None, _lines(block))):
            parts.append({"type": "text", "text": text})
    return parts


def _lines(block: Block) -> list[str | None]:
    if block["type"] == "text":
        return [block["text"]]
    if block["type"] == "document":
        return [block.get("title"), block.get("context"), block["source"]["data"]]
    if block["type"] == "search_result":
        return [block["title"], block["source"], *(part["text"] for part in block["content"])]
    return [block["tool_name"]] if block["type"] == "tool_reference" else []


def _joined(parts: list[Part]) -> str | list[Part]:
    """Text alone has one form, as clients change between the two to move their `cache_control`."""
    return _text(parts) if all(part["type"] == "text" for part in parts) else parts


def _text(parts: list[Part]) -> str:
    return "\n".join(part["text"] for part in parts if part["type"] == "text")
