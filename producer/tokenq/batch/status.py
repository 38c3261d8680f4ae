"""How far a batch has come."""

from typing import Literal

from tokenq_schemas.output import Record


class BatchStatus(Record):
    state: Literal["running", "interrupted", "cancelled", "finished"]
    total: int
    succeeded: int = 0
    failed: int = 0
    reused: int = 0
    """Rows that got the answer of an equal row. They add no tokens."""
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    reasoning_tokens: int = 0
    """Of the completion tokens."""
    tokens_per_second: float | None = None
    """Generated, over the last minute. For embeddings, read."""
    seconds_left: float | None = None
    note: str | None = None
    """What a running batch waits for, or what interrupted it."""

    @property
    def done(self) -> int:
        return self.succeeded + self.failed
