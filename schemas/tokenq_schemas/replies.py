"""What a test tells the fake engine to do with one job.

The engine connects to the test's Unix socket, writes a line with the request and its `job_id`, and
reads a `Reply`, or null if the job is not scripted.
"""

from pydantic import BaseModel, Field, JsonValue

FAKE_MODEL = "fake"
"""The name that a fake worker serves unless it is given another."""


class Reply(BaseModel, defer_build=True, allow_inf_nan=False):
    text: str | None = None
    """With no text, data or calls, the answer is the one that an unscripted job gets."""
    data: JsonValue = None
    """The arguments of the call if the request forces one, and else the text, as JSON."""
    reasoning: str = ""
    tool_calls: list[tuple[str, str]] = Field(default_factory=list)
    """Names and arguments."""
    vectors: list[list[float]] | None = None
    """For the inputs of an embedding job."""
    scores: list[float] | None = None
    """For the documents of a rerank job."""
    delay: float = Field(default=0, ge=0)
    """Seconds before the first token."""
    token_delay: float = Field(default=0, ge=0)
    """Seconds between tokens."""
    failure: str | None = None
    """The engine raises this in place of ending the answer."""
    refusal: str | None = None
    """The engine refuses the request with this."""
