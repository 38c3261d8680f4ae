"""Reads job records, as fetch.lua returns them."""

from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json

from tokenq_schemas.errors import TokenqError
from tokenq_schemas.events import State
from tokenq_schemas.folding import Fields, fold
from tokenq_schemas.results import JobInfo, Result
from tokenq_store.redis.keys import FORMAT

INFO_FIELDS = (
    "format", "state", "base", "model", "priority", "crashes", "metadata", "error",
    "created", "started", "first_token", "ended",
)  # fmt: skip
RESULT_FIELDS = (*INFO_FIELDS, "progress", "output", "generated")


@dataclass(slots=True)
class Progress:
    """What a worker knows of a job beyond its events. Keys are indexes as strings."""

    prompts: dict[str, tuple[int, int]] = field(default_factory=dict)
    """Tokens and cached tokens of each prompt."""
    finishes: dict[str, tuple[str, str | int | None]] = field(default_factory=dict)
    """Finish reason and stop reason of each choice that has ended."""
    discarded_tokens: int = 0

    @classmethod
    def decode(cls, stored: str | None) -> "Progress":
        return cls(**from_json(stored)) if stored else cls()


def check_format(version: int) -> None:
    if version > FORMAT:
        raise TokenqError(f"the job is stored in format {version}: upgrade tokenq to read it")


@dataclass(frozen=True, slots=True)
class JobRecord:
    id: str
    workers: int
    """How many are up for its model."""
    fields: dict[str, Any]

    @property
    def state(self) -> State:
        return State(self.fields["state"])

    def info(self) -> JobInfo:
        return JobInfo.model_validate(self._info())

    def deltas(self) -> list[Fields]:
        """The stored output, one delta for each choice."""
        return fold(from_json(self.fields["output"] or "[]"))

    def result(self) -> Result:
        progress = Progress.decode(self.fields["progress"])
        choices = self.deltas()
        if not choices and self.state is State.STOPPED:
            choices = [{"index": 0, "text": "", "token_ids": []}]
        for choice in choices:
            finish = progress.finishes.get(str(choice["index"]), ("abort", None))
            choice["finish_reason"], choice["stop_reason"] = finish
        prompt = sum(tokens for tokens, _ in progress.prompts.values())
        kept = sum(len(choice["token_ids"]) for choice in choices)
        completion = progress.discarded_tokens + max(kept, int(self.fields["generated"] or 0))
        usage = {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "cached_tokens": sum(cached for _, cached in progress.prompts.values()),
        }
        formatted = choices[-1].get("formatted") if choices else None
        return Result.model_validate(
            {**self._info(), "choices": choices, "usage": usage, "formatted": formatted}
        )

    def _info(self) -> Fields:
        fields = self.fields
        check_format(int(fields["format"]))
        created = int(fields["created"])

        def since_submit(name: str) -> float | None:
            return max(int(fields[name]) - created, 0) / 1e6 if fields[name] else None

        return {
            "job_id": self.id,
            "status": fields["state"],
            "model": fields["model"],
            "priority": fields["priority"],
            "attempts": int(fields["crashes"] or 0) + bool(fields["started"]),
            "created_at": created / 1e6,
            "timings": {
                "queue": since_submit("started"),
                "first_token": since_submit("first_token"),
                "total": since_submit("ended"),
            },
            "metadata": from_json(fields["metadata"] or "null"),
            "error": from_json(fields["error"] or "null"),
        }


def read_records(ids: list[str], names: tuple[str, ...], reply: Any) -> list[JobRecord | None]:
    return [
        JobRecord(job_id, job[0], dict(zip(names, job[1], strict=True))) if job else None
        for job_id, job in zip(ids, reply, strict=True)
    ]
