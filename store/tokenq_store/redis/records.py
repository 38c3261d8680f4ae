"""The job record: a hash in Redis. Times in it are Unix microseconds, on Redis's clock."""

from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json

from tokenq_schemas.errors import TokenqError
from tokenq_schemas.events import State
from tokenq_schemas.folding import Fields, fold
from tokenq_schemas.ids import tenant_of
from tokenq_schemas.results import JobInfo, Result

FORMAT = 2
PLAIN_FORMAT = 1
"""Of a record that uses nothing newer, so that older clients and workers can share it."""

PROGRESS_TOKENS = 4
"""For each choice. A job that adds so many is not what killed its engine."""
NOBODY_HAS_IT = -2
"""In place of a count of workers: those that are up lack something that the job names."""
QUEUE_PAUSED = -3
"""In place of a count of workers: the job waits for its model to be resumed."""

INFO_FIELDS = (
    "format",  # the version of this layout that a reader must know
    "state",
    "model",  # as the job names it, which may be an adapter or an alias
    "base",  # the model whose workers run it
    "priority",
    "tenant",  # if it has one
    "crashes",
    "metadata",  # JSON
    "error",  # JSON
    "created",
    "started",
    "first_token",
    "ended",
    "worker",  # the latest
    "runs",  # those that were handed back, as JSON: number, worker, start, end and reason
    "resumed",  # when the present run began, if it is not the first
)
RESULT_FIELDS = (
    *INFO_FIELDS,
    "progress",  # `Progress` as JSON
    "output",  # once ended, a JSON list of events to fold; see output.lua
    "generated",  # its tokens, unless its worker completed it
)
WHOLE_FIELDS = (
    *RESULT_FIELDS,
    "request",  # JSON; once ended, only if it failed or the archive keeps requests
    "response",  # JSON, if it is a stored response: what that repeats of its request
    "turns",  # its input, until it is archived; see turns.py
    "fingerprint",  # the request's SHA-1, by which a repeated submit is known
    "key",  # its idempotency key, after its tenant and a space if it names one
    "choices",  # if more than one
    "seq",  # that of `done`
    "result_ttl",  # if the submitter set it
    "log_ttl",
    "retried",  # it failed, and a new job has taken its place
    "doubt",  # see doubt.lua
    "doubt_after",
)
LIVE_FIELDS = (
    "size",  # an estimate of its prompt's tokens
    "sequences",  # the engine's slots that it can fill, if more than one
    "prefix",  # the hashes of its prompt
    "pool",  # while it waits; see queue.lua
    "cached",  # its tokens that the worker has to which it is routed
    "strikes",  # see hand_back.lua
    "reached",  # its tokens and ended choices when it was last handed back
    "deadline",  # when its timeout runs out
    "due",  # the same, or when its queue timeout does
    "fence",  # of the claim that may write
    "last_fence",  # of the claim under which someone else ended it
    "itemized",  # with that; see usage.lua
    "history",  # see doubt.lua
    "reserved",  # see memory.lua
    "footprint",  # see footprint.lua
    "holds",  # see limits.lua
    "spare",
    "allowance",
    "charged",  # tokens that its tenant has been charged for while it ran
    "widest",  # see log.lua
    "parts",  # see output.lua
    "parts_name",
    "pieces",  # see pieces.lua
    "expires",  # when the record does, if its output was left in the log
    "archived",  # see archive.lua
    "formatter",  # if it names one
    "webhook",  # see follow_up.lua
    "celery",
    "trace",  # its `traceparent`, and after a space any `tracestate`; see traces.lua
)
"""What only the scripts use."""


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
    """Those that were asked for, as strings, or None."""

    @property
    def state(self) -> State:
        return State(self.fields["state"])

    @property
    def tenant(self) -> str | None:
        return self.fields.get("tenant") or tenant_of(self.id)

    @property
    def lacks_output(self) -> bool:
        """Whether its output was asked for, and is too large to be in the record."""
        return self.fields.get("output", "") is None and bool(self.fields["ended"])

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
            "reasoning_tokens": sum(choice.get("reasoning_tokens", 0) for choice in choices),
        }
        formatted = choices[-1].get("formatted") if choices else None
        return Result.model_validate(
            {**self._info(), "choices": choices, "usage": usage, "formatted": formatted}
        )

    def _runs(self) -> list[Fields]:
        fields = self.fields
        runs = from_json(fields["runs"]) if fields.get("runs") else []
        began = fields.get("resumed") or (not runs and fields["started"])
        if began and fields.get("worker") and fields["state"] != "queued":
            number = runs[-1][0] + 1 if runs else 1
            runs.append((number, fields["worker"], began, fields["ended"], None))
        return [
            {
                "number": number,
                "worker": worker,
                "started_at": int(start) / 1e6,
                "ended_at": end and int(end) / 1e6,
                "moved": reason,
            }
            for number, worker, start, end, reason in runs
        ]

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
            "tenant": self.tenant,
            "attempts": int(fields["crashes"] or 0) + bool(fields["started"]),
            "created_at": created / 1e6,
            "runs": self._runs(),
            "timings": {
                "queue": since_submit("started"),
                "first_token": since_submit("first_token"),
                "total": since_submit("ended"),
            },
            "metadata": from_json(fields["metadata"] or "null"),
            "error": from_json(fields["error"] or "null"),
        }
