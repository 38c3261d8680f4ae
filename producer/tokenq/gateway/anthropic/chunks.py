"""A job's events as those of Anthropic's stream."""

from pydantic_core import to_json

from tokenq.gateway.errors import ApiError
from tokenq.gateway.streaming import text_changed
from tokenq_schemas.anthropic import shapes
from tokenq_schemas.anthropic.requests import MessagesBody
from tokenq_schemas.blocks import Block, Blocks, Change
from tokenq_schemas.events import Delta, Event, Reset
from tokenq_schemas.results import Result, Usage

_DELTAS = {
    "text": ("text_delta", "text"),
    "reasoning": ("thinking_delta", "thinking"),
    "call": ("input_json_delta", "partial_json"),
}
_AFTER_PIECE = b"}}\n\n"


def frame(kind: str, **fields: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), to_json({"type": kind} | fields))


class Chunker:
    ending = b""
    needs_result = True

    def __init__(self, options: MessagesBody, job_id: str, model: str) -> None:
        self._options, self._id, self._model = options, job_id, model
        self._shows_thinking = options.shows_thinking
        self._blocks = Blocks()
        self._has_begun = False
        self._before_piece = b""
        """What each delta of the open block starts with."""

    def chunks(self, events: list[Event]) -> bytes:
        opening, changes = b"", []
        for event in events:
            if type(event) is Delta:
                if not self._has_begun:
                    opening = self._opening(event.num_input_tokens or 0)
                if not self._shows_thinking:
                    event.reasoning = None
                changes += self._blocks.add(event)
            elif type(event) is Reset:
                if self._blocks.all:
                    raise text_changed()
                self._blocks = Blocks()
        return opening + self._written(changes)

    def closing(self, result: Result) -> bytes:
        ending, usage = shapes.stop_of(self._options, result), shapes.usage_of(result.usage)
        return (
            (b"" if self._has_begun else self._opening(result.usage.prompt_tokens))
            + self._written(self._blocks.close())
            + frame("message_delta", delta=ending, usage=usage)
            + frame("message_stop")
        )

    def failure(self, problem: ApiError) -> bytes:
        return frame("error", **shapes.error(problem.status, problem.message, self._id))

    def _opening(self, tokens: int) -> bytes:
        """How many of the prompt's tokens were cached is told at the end."""
        self._has_begun = True
        usage = Usage(
            prompt_tokens=tokens, completion_tokens=0, total_tokens=tokens, cached_tokens=0
        )
        return frame("message_start", message=shapes.message(self._id, self._model, usage))

    def _written(self, changes: list[Change]) -> bytes:
        pieces: list[bytes] = []
        for word, block, piece in changes:
            if word != "grow":
                pieces.append(self._start(block) if word == "start" else _stop(block))
            elif pieces and pieces[-1] is _AFTER_PIECE:  # one event is cheaper to read than two
                pieces[-2] = pieces[-2][:-1] + to_json(piece)[1:]
            else:
                pieces += (self._before_piece, to_json(piece), _AFTER_PIECE)
        return b"".join(pieces)

    def _start(self, block: Block) -> bytes:
        kind, field = _DELTAS[block.kind]
        empty = _delta(block, {"type": kind, field: ""})
        self._before_piece = empty.removesuffix(b'""' + _AFTER_PIECE)
        content = shapes.content_block(block, self._id)
        return frame("content_block_start", index=block.index, content_block=content)


def _stop(block: Block) -> bytes:
    stop = frame("content_block_stop", index=block.index)
    if block.kind == "reasoning":
        return _delta(block, {"type": "signature_delta", "signature": shapes.SIGNATURE}) + stop
    return stop


def _delta(block: Block, delta: dict[str, str]) -> bytes:
    return frame("content_block_delta", index=block.index, delta=delta)
