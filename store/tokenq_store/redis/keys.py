"""Names in Redis that Python needs. The scripts are given these, and name the rest themselves."""

from dataclasses import dataclass

from tokenq_schemas.requests import Priority

TASK_NAME = "tokenq.run"

EVENTS, DONE, QUEUE, ARCHIVERS = "events", "done", "queue", "archivers"
REMOVED = " removed"
"""After the id of a removed job whose output a delivery still needs."""

PRIORITY_STEPS: dict[Priority, int] = {"interactive": 10, "normal": 11, "batch": 12}
"""The lists of a Celery queue that hold markers. Celery's own producers can reach 0 to 9 only."""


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

    def archivers(self, db: int) -> str:
        """The channel that tells them of a question. Redis's databases share their channels."""
        return f"{self.prefix}:{ARCHIVERS}:{db}"

    def queue(self, model: str) -> str:
        """The model's Celery queue."""
        return f"{self.prefix}:{QUEUE}:{model}"

    def markers(self, model: str, priority: Priority) -> str:
        return self.queue(model) + list_suffix(PRIORITY_STEPS[priority])

    def wake(self, worker: str) -> str:
        """Anything that is pushed to this list makes that worker claim, once it has room."""
        return f"{self.prefix}:wake:{worker}"
