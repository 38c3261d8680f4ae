"""What is known of a job, and what it produced."""

from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, Field

from tokenq_schemas.events import Failure, State
from tokenq_schemas.output import ChoiceOutput, Record, Vector
from tokenq_schemas.requests import Priority

M = TypeVar("M", bound=BaseModel)


class Choice(ChoiceOutput):
    finish_reason: str
    stop_reason: str | int | None = None
    """The stop string or token id that ended it."""
    embedding: Vector | None = None
    score: float | None = None
    """How well the document at `index` answers the query. Higher is better."""

    def parse(self, model: type[M]) -> M:
        """Structured output as an instance of its pydantic class."""
        return model.model_validate_json(self.text)


class Ranked(NamedTuple):
    document: int
    """Its index in `documents`."""
    score: float


class Usage(Record):
    prompt_tokens: int
    """Each prompt counts once, whatever `n` is."""
    completion_tokens: int
    total_tokens: int
    cached_tokens: int
    """Prompt tokens that the engine found in its prefix cache."""
    reasoning_tokens: int = 0
    """Those of `completion_tokens` that are the choices' `reasoning`."""


class Timings(Record):
    """Seconds from submit, on Redis's clock. Null for what has not happened."""

    queue: float | None
    first_token: float | None
    total: float | None


class Run(Record):
    """The time that a job spent on one worker, without a break."""

    number: int
    """1, 2, 3, ..."""
    worker: str
    started_at: float
    """Unix time."""
    ended_at: float | None
    moved: str | None
    """Why it left: `preempted`, `shutdown`, `lease_expired`, `engine_died` or `rewound`."""


class JobInfo(Record):
    job_id: str
    status: State
    model: str
    priority: Priority
    tenant: str | None = None
    attempts: int
    """1 once started, and one more for each crash that it came back from."""
    created_at: float
    """Unix time."""
    timings: Timings
    runs: list[Run] = Field(default_factory=list)
    """Its story, oldest first. Of a job that moves very often, the first 4 and the latest."""
    metadata: dict[str, Any] | None
    error: Failure | None


class Result(JobInfo):
    choices: list[Choice]
    usage: Usage
    formatted: str | None
    """All that the job's formatter returned, joined."""

    @property
    def text(self) -> str:
        """The text of the first choice."""
        return self.choices[0].text

    @property
    def embeddings(self) -> list[list[float]]:
        return [choice.embedding for choice in self.choices if choice.embedding is not None]

    @property
    def ranking(self) -> list[Ranked]:
        """The documents of a rerank job, the best first."""
        scored = [Ranked(each.index, each.score) for each in self.choices if each.score is not None]
        return sorted(scored, key=lambda ranked: -ranked.score)

    def parse(self, model: type[M]) -> M:
        """The first choice as an instance of the pydantic class that constrained it."""
        return self.choices[0].parse(model)
