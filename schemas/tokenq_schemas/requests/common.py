"""What requests of every kind have."""

from typing import Annotated, Literal, cast

from pydantic import ConfigDict, Field

from tokenq_schemas import limits
from tokenq_schemas.fields import (
    JsonObject,
    Label,
    Name,
    Prompts,
    Seconds,
    StrictModel,
    at_most_bytes,
)

Priority = Literal["interactive", "normal", "batch"]
PRIORITIES: tuple[Priority, ...] = ("interactive", "normal", "batch")
Kind = Literal["generate", "embed", "rerank"]
Prompt = str | list[int]


class JobFields(StrictModel):
    """What every kind of request has."""

    model_config = ConfigDict(frozen=True)

    model: Label | None = None
    """A model or LoRA adapter. Default: `TOKENQ_MODEL`, else the only model that Redis knows."""
    priority: Priority = "normal"
    """Higher priorities start first, and `interactive` also displaces running jobs."""
    tenant: Name | None = None
    """Whose job it is, for its fair share, limits and usage. Over HTTP the key decides."""
    stream: bool = True
    """Publish tokens as they come. When false, output is published about once a second."""
    idempotency_key: Label | None = None
    """Submitting the same request under this key returns the first job, while its result lasts."""
    job_id: Name | None = None
    """Your own id for the job, so that a subscriber can listen before it is submitted."""
    timeout: Seconds | None = None
    """Seconds from submit after which the job expires, waiting or running."""
    queue_timeout: Seconds | None = None
    """Seconds from submit after which the job expires if it has not started."""
    metadata: Annotated[JsonObject, at_most_bytes(limits.MAX_METADATA_BYTES)] | None = None
    """Your own data, returned with the result."""
    webhook: Name | None = None
    """The name of an endpoint, configured on the workers, to notify when the job ends."""
    truncate_prompt_tokens: Annotated[int, Field(ge=1, lt=2**31)] | Literal[-1] | None = None
    """Cut a longer prompt to this many tokens; -1 cuts it to what leaves room for `max_tokens`."""
    truncation_side: Literal["left", "right"] | None = None
    """The end of the prompt that truncation removes. Default: as `vllm serve`."""
    add_special_tokens: bool | None = None
    """Let the tokenizer add tokens such as BOS. Default: yes, but not after a chat template."""
    cache_salt: Label | None = None
    """Share the engine's prefix cache only with jobs that have the same salt."""


def as_list(prompts: Prompts) -> list[Prompt]:
    single = isinstance(prompts, str) or isinstance(prompts[0], int)
    return cast("list[Prompt]", [prompts] if single else prompts)


def check_sequences(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise ValueError(f"{what} makes {count} sequences; the limit is {limit}")
