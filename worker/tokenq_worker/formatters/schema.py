"""What a formatter sees. The names are those of DJL Serving."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple


@dataclass(frozen=True, slots=True)
class Token:
    id: int
    """-1 when a sequence ends, or gains text, with no new token."""
    text: str
    log_prob: float | None
    special_token: bool


class NextToken(NamedTuple):
    token: Token
    is_first_token: bool
    is_last_token: bool


@dataclass(slots=True)
class Sequence:
    tokens: list[Token] = field(default_factory=list)
    cumulative_log_prob: float = 0.0
    finish_reason: str | None = None
    """`length`, `eos_token`, `stop_sequence` or `tool_calls`, with the last token."""
    _read: int = 0

    def has_next_token(self) -> bool:
        return self._read < len(self.tokens)

    def get_next_token(self) -> NextToken:
        """The first token that this method has not returned yet."""
        token = self.tokens[self._read]
        self._read += 1
        is_last = self.finish_reason is not None and not self.has_next_token()
        return NextToken(token, self._read == 1, is_last)


@dataclass(frozen=True, slots=True)
class RequestInput:
    parameters: dict[str, Any]
    """The request's fields that were set, but for the prompt."""
    input_text: str
    input_ids: list[int]


@dataclass(slots=True)
class RequestOutput:
    request_id: str
    input: RequestInput
    finished: bool = False


@dataclass(slots=True)
class TextGenerationOutput(RequestOutput):
    sequences: dict[int, Sequence] = field(default_factory=dict)
    """One for each choice."""
    best_sequence_index: int = 0
    """Ranked choices, of beam search and `best_of`, come best first."""
    prompt_tokens_details: list[Token] = field(default_factory=list)
    """The prompt's tokens, with `echo` or `prompt_logprobs`."""


Formatter = Callable[[TextGenerationOutput], str]
