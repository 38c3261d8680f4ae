"""The jobs of a chaos run."""

from dataclasses import dataclass, field

from tokenq_worker.engines.fake import expected_text

LONG_LOG = 86400
"""The `log_ttl` of most jobs, so that the checker finds their logs."""
BRIEF_LOG = 1
"""The `log_ttl` of a job with a late reader. Once archived, it leaves Redis that soon."""

TENANTS = {"ann": {"weight": 3, "tokens_per_day": 10**12}, "bob": {"tokens_per_minute": 10**9}}
"""The registered ones, whose limits are metered and never reached."""
UNSURE = "unsure"
"""The tenant of jobs that may be deleted before their workers have reported their last tokens."""


@dataclass
class Planned:
    request: dict
    reader: str | None
    """`sync`, `async`, `sse`, nobody, or `late`, which asks for the job after it has left Redis."""
    ending: str | None
    """Its reader calls `stop` or `cancel` at the first token."""
    delete_after: float | None
    """Its reader deletes it this many seconds after reading its result."""
    status: str = "completed"
    seen: list = field(default_factory=list)
    result: object = None
    resumes: int = 0
    read_error: Exception | None = None

    @property
    def deleted(self):
        return self.delete_after is not None

    @property
    def id(self):
        return self.request["job_id"]

    def expected_texts(self):
        """None for a job that writes something else on each attempt."""
        prompt, count = self.request["prompt"], self.request["max_tokens"]
        if "!random" not in prompt:
            return [expected_text(prompt, count, index) for index in range(self.request["n"])]
        return None


def plan(number, rng):
    reader = rng.choices(["sync", "async", "sse", "late", None], [2, 4, 3, 1, 10])[0]
    is_live = reader not in ("late", None)
    ending = rng.choices(["stop", "cancel", None], [1, 1, 18])[0] if is_live else None
    # At once, it meets the archiver's copying; later, it finds a row.
    delete_after = rng.choices([0, 0.05, 1, None], [1, 1, 1, 17])[0] if reader else None
    request = {
        "job_id": f"job-{number}",
        "prompt": f"document {rng.randrange(20)} " * 40
        + f"{number}"
        + rng.choice(["", " !random"]),
        "max_tokens": 300 if ending else rng.choices([1, 8, 40, 150], [1, 3, 4, 2])[0],
        "n": rng.choices([1, 2], [9, 1])[0],
        "priority": rng.choices(["interactive", "normal", "batch"], [1, 6, 3])[0],
        "stream": rng.random() < 0.8,
    }
    if rng.random() < 0.15:
        request["seed"] = number
    if rng.random() < 0.25:
        request["webhook"] = "app"
    request["tenant"] = rng.choice([*TENANTS, "unregistered", None])
    if ending and delete_after is not None and not request["stream"]:
        request["tenant"] = UNSURE
    return Planned(request, reader, ending, delete_after)
