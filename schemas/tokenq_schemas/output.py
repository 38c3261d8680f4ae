"""The output of one choice, in the form that deltas and results share."""

import base64
import struct
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer

LOGPROB_FLOOR = -9999.0
"""Stands for -inf and NaN, which JSON cannot express."""


class Record(BaseModel):
    """Something that tokenq wrote. Unknown fields are ignored, so that old readers keep working."""

    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)

    def to_json(self) -> str:
        """The form on the wire, without the extra outputs that were not asked for."""
        return self.model_dump_json(exclude_unset=True)


class Alternative(Record):
    id: int
    text: str
    logprob: float | None
    """Null for the first token of a prompt, which nothing predicts."""
    rank: int | None


class TokenLogprob(Alternative):
    offset: int
    """Where the token starts, in characters, counted over the texts of the tokens before it."""
    top: list[Alternative]
    """The likeliest tokens at this position, best first."""


class FunctionCall(Record):
    name: str | None = None
    arguments: str = ""


class ToolCall(Record):
    """In a delta, a piece of the call at `index`: `arguments` continue the earlier pieces."""

    index: int
    id: str | None = None
    type: Literal["function"] = "function"
    function: FunctionCall


def pack_vector(vector: list[float]) -> str:
    """Little-endian float32 in base64, as in OpenAI's API."""
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()


def _unpack_vector(value: object) -> object:
    if not isinstance(value, str):
        return value
    raw = base64.b64decode(value)
    return list(struct.unpack(f"<{len(raw) // 4}f", raw))


Vector = Annotated[list[float], BeforeValidator(_unpack_vector)]
PackedVector = Annotated[Vector, PlainSerializer(pack_vector, when_used="json")]


class ChoiceOutput(Record):
    index: int
    text: str
    """Whole characters only. It can lag behind `token_ids`."""
    token_ids: list[int]
    """Generated tokens only."""
    reasoning: str | None = None
    reasoning_tokens: int | None = None
    """With `reasoning`: how many of the tokens so far make it."""
    tool_calls: list[ToolCall] | None = None
    prompt_token_ids: list[int] | None = None
    """With `echo`, or as an extra output: the prompt, at the start."""
    prompt_logprobs: list[TokenLogprob] | None = None

    finish_reason: str | None = None
    """`stop`, `length` or `tool_calls`; in a result also `abort`, if the job was ended early."""
    cumulative_logprob: float | None = None
    """The sum over all tokens generated so far."""
    logprobs: list[TokenLogprob] | None = None
    """An entry for each token; with `echo`, the prompt's come first."""
    num_input_tokens: int | None = None
    num_output_tokens: int | None = None
