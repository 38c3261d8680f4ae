"""Workers with their true phase, which Redis has and Celery's heartbeats do not."""

from dataclasses import dataclass

from tokenq_schemas.fleet import ModelStatus, WorkerReport
from tokenq_worker.celery.flower.state import JobsState

SECONDS_SHOWN_OFFLINE = 600


@dataclass
class Worker:
    name: str
    phase: str
    """Its own; `paused` with its model; `offline`; `silent` if it answers Celery but has let its
    lease run out; or `foreign` if it is another app's or prefix's."""
    model: str = ""
    report: WorkerReport | None = None
    """None unless it is in the fleet now."""
    gone_at: float = 0
    """When it was first found missing."""

    @property
    def can_shut_down(self) -> bool:
        return self.phase in ("loading", "ready", "paused")


class Workers:
    def __init__(self, events: JobsState) -> None:
        self._events = events
        self._known: dict[str, Worker] = {}

    def update(self, fleet: list[ModelStatus], now: float) -> None:
        heard = {
            name: one.heartbeats[-1] for name, one in self._events.workers.data.items() if one.alive
        }
        known = {name: Worker(name, "foreign") for name in heard}
        for name, last in self._known.items():
            gone_at = now if last.report else last.gone_at
            if gone_at > now - SECONDS_SHOWN_OFFLINE:
                phase = "silent" if heard.get(name, 0) > gone_at else "offline"
                known[name] = Worker(name, phase, last.model, None, gone_at)
        for model in fleet:
            for report in model.workers:
                phase = "paused" if model.paused and report.phase == "ready" else report.phase
                known[report.name] = Worker(report.name, phase, model.name, report)
        self._known = known
        self._events.clear_dead_workers()

    def get(self, name: str) -> Worker | None:
        return self._known.get(name)

    def listed(self) -> list[Worker]:
        return sorted(self._known.values(), key=lambda one: (not one.report, one.model, one.name))
