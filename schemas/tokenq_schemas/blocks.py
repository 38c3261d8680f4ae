"""A choice's output as blocks of reasoning, text and tool calls, each closed before the next opens.

OpenAI's Responses and Anthropic's Messages both have this form. The same deltas give the same
changes, so a stream can be numbered by counting them.
"""

from dataclasses import dataclass, field
from typing import Literal

from pydantic_core import from_json

from tokenq_schemas.output import ChoiceOutput, ToolCall

Kind = Literal["reasoning", "text", "call"]


@dataclass(slots=True)
class Block:
    kind: Kind
    index: int
    """Its place among the choice's blocks."""
    call: ToolCall | None = None
    """The call's first piece, which has its id and name."""
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        """Of a call, its arguments."""
        return "".join(self.pieces)


Change = tuple[Literal["start", "grow", "stop"], Block, str]
"""What happened to which block, and the piece by which it grew."""
_Piece = tuple[Kind, str, ToolCall | None]


class Blocks:
    def __init__(self) -> None:
        self.all: list[Block] = []
        self._open: Block | None = None
        self._calls: set[int] = set()
        self._blanks: list[str] = []
        """Templates put blanks around calls, so those alone start no block."""
        self._waiting: list[_Piece] = []
        """What came in the midst of a call's arguments."""

    def add(self, delta: ChoiceOutput) -> list[Change]:
        block, text = self._open, delta.text
        if text and block and block.kind == "text" and not (delta.reasoning or delta.tool_calls):
            block.pieces.append(text)  # as for nearly every token
            return [("grow", block, text)]
        changes: list[Change] = []
        pieces: list[_Piece] = [("reasoning", delta.reasoning, None)] if delta.reasoning else []
        if text:
            pieces.append(("text", text, None))
        if delta.tool_calls:
            pieces += (("call", call.function.arguments, call) for call in delta.tool_calls)
            pieces.sort(key=lambda piece: not self._continues_call(piece))
        for piece in pieces:
            if self._must_wait(piece):
                self._waiting.append(piece)
            else:
                self._place(piece, changes)
        return changes

    def close(self) -> list[Change]:
        changes: list[Change] = []
        for piece in sorted(self._waiting, key=lambda piece: piece[2].index if piece[2] else -1):
            self._place(piece, changes)
        if self._blanks and not self._calls:
            self._grow(self._start("text", None, changes), "".join(self._blanks), changes)
        if self._open:
            changes.append(("stop", self._open, ""))
        self._open, self._waiting, self._blanks = None, [], []
        return changes

    def _continues_call(self, piece: _Piece) -> bool:
        call = self._open and self._open.call
        return bool(call and piece[2] and piece[2].index == call.index)

    def _must_wait(self, piece: _Piece) -> bool:
        if not (self._open and self._open.call) or self._continues_call(piece):
            return False
        return bool(self._waiting) or not _is_whole(self._open.text)

    def _place(self, piece: _Piece, changes: list[Change]) -> None:
        (kind, text, call), block = piece, self._open
        if not block or block.kind != kind or (call and not self._continues_call(piece)):
            if kind == "text":
                self._blanks.append(text)
                if text.isspace():
                    return
                text, self._blanks = "".join(self._blanks), []
            elif call and call.index in self._calls:  # nothing but blanks follows a whole object
                return
            block = self._start(kind, call, changes)
        if text:
            self._grow(block, text, changes)

    def _start(self, kind: Kind, call: ToolCall | None, changes: list[Change]) -> Block:
        if self._open:
            changes.append(("stop", self._open, ""))
        self._open = block = Block(kind, len(self.all), call)
        self.all.append(block)
        if call:
            self._calls.add(call.index)
        changes.append(("start", block, ""))
        return block

    def _grow(self, block: Block, text: str, changes: list[Change]) -> None:
        block.pieces.append(text)
        changes.append(("grow", block, text))


def blocks_of(output: ChoiceOutput) -> list[Block]:
    """Of a whole choice: its reasoning, its text and then its calls."""
    blocks = Blocks()
    blocks.add(output)
    blocks.close()
    return blocks.all


def _is_whole(arguments: str) -> bool:
    try:
        return isinstance(from_json(arguments), dict)
    except ValueError:
        return False
