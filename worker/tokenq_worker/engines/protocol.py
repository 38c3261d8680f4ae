"""What the worker needs from an engine. `tokenq_worker.engines.vllm` provides it with vLLM."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from tokenq_schemas.folding import Fields
from tokenq_schemas.requests import Kind, Request


class EngineDead(Exception):
    """The engine is gone for good. Its jobs are handed back and the worker exits."""


class Diverged(Exception):
    """The published output is not this model's: its tokenizer or parsers have been swapped."""


class BadEngineFlags(Exception):
    """The engine cannot start as asked. The message is one line for the operator."""


@dataclass(frozen=True, slots=True)
class EngineInfo:
    kind: Kind
    context: int
    """Tokens in one sequence, prompt included."""
    slots: int
    """Sequences that run at once."""
    step_tokens: int
    """Tokens computed in one step."""
    cache_tokens: int | None
    """Tokens that the KV cache holds; None for a model that has none."""
    aliases: tuple[str, ...] = ()
    """Other names that jobs may ask for: LoRA adapters and further served names."""
    special_token_ids: frozenset[int] = frozenset()
    ranks: int = 1
    """Data-parallel ones. The sizes above are their sums."""
    block_tokens: int = 1
    """The cache is handed out in blocks of so many."""
    prefill_rate: float | None = None
    """Prompt tokens computed in a second; None if there is no prefix cache to spare any."""

    @property
    def refill_seconds(self) -> float:
        """To compute all that the cache holds, which is what it is worth."""
        return (self.cache_tokens or 0) / self.prefill_rate if self.prefill_rate else 0


@dataclass(frozen=True, slots=True)
class PromptInfo:
    index: int
    """Which of the job's prompts this is."""
    token_ids: Sequence[int]
    cached_tokens: int
    text: str | None = None


@dataclass(slots=True)
class Step:
    """What one choice gained. Lists of dicts have the wire form of `tokenq_schemas.output`.

    A step that carries nothing only says that the job is being worked on.
    """

    index: int
    text: str
    token_ids: list[int]
    finish_reason: str | None = None
    """Set on the last step of the choice."""
    stop_reason: str | int | None = None
    prompt: PromptInfo | None = None
    """Set on the first step of the choice."""
    logprobs: list[Fields] | None = None
    """Set when `request.alternatives` is not None."""
    cumulative_logprob: float | None = None
    """Set when the request asks for it or for logprobs."""
    extras: Fields | None = None
    """Further fields of its delta, such as `reasoning`, `tool_calls` or `embedding`, `score`."""
    discarded_tokens: int = 0
    """Tokens that count as usage and are in no choice. Negative when candidates become choices."""


@dataclass(frozen=True, slots=True)
class Sent:
    """What earlier attempts published for one choice."""

    delta: Fields
    """Its deltas, folded into one."""
    finished: bool


def most_at_once(info: EngineInfo, has_moved: bool) -> int:
    """Of a job's sequences. One that has had to move leaves some slots free, so as not to again."""
    return info.slots - has_moved * (info.slots // 8)


class Engine(Protocol):
    info: EngineInfo

    def generate(
        self, job_id: str, request: Request, sent: Mapping[int, Sent], ahead: bool = False
    ) -> AsyncGenerator[Step, None]:
        """Yield each choice from its very start, also when `sent` holds some of it.

        The sent tokens are replayed, with their logprobs, and generation goes on after them. The
        caller drops what was already published. Finished choices may be left out. Choices that
        are ranked against each other come with no wait between them, so they are stored together.
        With `ahead`, the job gets its place before others of its priority that wait for one.

        Raises InvalidRequest, Diverged or EngineDead; any other error fails this job alone.
        Closing the generator, or cancelling its task, frees the job's place in the engine.
        """

    def steps(self) -> int:
        """A count that rises as long as the engine computes, even with no output to show."""

    def busy_ranks(self) -> Mapping[int, int]:
        """The same count for each data-parallel rank that has sequences, if there are several."""

    def has_queued(self, job_id: str) -> bool:
        """Whether the job is past tokenizing and compiling, and needs only a place and steps."""

    def free_cache_tokens(self) -> int:
        """Cache that no running sequence holds, as of the last step."""

    def alive(self) -> bool: ...

    async def close(self) -> None:
        """End every process of the engine within seconds, hung ones too."""


EngineLoader = Callable[[str, Sequence[str]], Awaitable[Engine]]
"""Takes the model and the engine's flags; returns it warmed up. It must not block the loop."""
