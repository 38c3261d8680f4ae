"""Names in Redis that Python needs. The scripts are given these, and name the rest themselves."""

from dataclasses import dataclass

TASK_NAME = "tokenq.run"

EVENTS, DONE, QUEUE, ARCHIVERS, WAKE = "events", "done", "queue", "archivers", "wake"
LOADING = "loading"
"""What a worker offers until it knows its adapters."""
REMOVED = " removed"
"""After the id of a removed job whose output a delivery still needs."""
STATS_SECONDS, STATS_STEPS = 10, 360
"""The length of a step of the fleet's last hour, and how many there are."""
STATS_TENANTS, STATS_MODELS, OTHERS = 16, 64, "#others"
"""How many of each a step names, and the name of the rest."""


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

    def wake(self, worker: str) -> str:
        """Anything that is pushed to this list makes that worker claim."""
        return f"{self.prefix}:{WAKE}:{worker}"
