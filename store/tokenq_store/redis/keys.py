"""Names in Redis that Python needs. The scripts are given these, and name the rest themselves."""

from dataclasses import dataclass

from tokenq_schemas.requests import Priority

TASK_NAME = "tokenq.run"

EVENTS, DONE, QUEUE = "events", "done", "queue"

PRIORITY_STEPS: dict[Priority, int] = {"interactive": 10, "normal": 11, "batch": 12}
"""The lists of a Celery queue that hold doorbells. Celery's own producers can reach 0 to 9 only."""


def list_suffix(step: int) -> str:
    """What kombu adds to a queue's name to name its list for a priority step."""
    return f"\x06\x16{step}" if step else ""


@dataclass(frozen=True)
class Keys:
    prefix: str

    def events(self, job_id: str) -> str:
        """The channel with all of a job's events."""
        return f"{self.prefix}:{EVENTS}:{job_id}"

    def done(self, job_id: str) -> str:
        """The channel with only its `done` event."""
        return f"{self.prefix}:{DONE}:{job_id}"

    def queue(self, model: str) -> str:
        """The model's Celery queue."""
        return f"{self.prefix}:{QUEUE}:{model}"

    def doorbells(self, model: str, priority: Priority) -> str:
        return self.queue(model) + list_suffix(PRIORITY_STEPS[priority])

    def nudge(self, worker: str) -> str:
        """The list that interrupts a worker's wait for doorbells."""
        return f"{self.prefix}:nudge:{worker}"
