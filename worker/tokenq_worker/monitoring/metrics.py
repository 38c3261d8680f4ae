"""Prometheus metrics: the fleet's as Redis has them, this worker's, and vLLM's own."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import get_args

from prometheus_client import REGISTRY, CollectorRegistry, Histogram, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from tokenq_schemas.archive import ArchiveStatus
from tokenq_schemas.errors import TokenqError
from tokenq_schemas.events import State
from tokenq_schemas.fleet import ModelStatus, Phase
from tokenq_schemas.requests import PRIORITIES
from tokenq_store.redis import archive, memory
from tokenq_store.redis.connection import Store
from tokenq_store.redis.models import overview
from tokenq_worker.service import Service

# From an idle GPU to a batch job at the back of a long queue.
_FIRST_TOKEN_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800, 7200)
_OUTCOMES = [state.value for state in State if state.ended]
_HAND_BACKS = ("lease_expired", "engine_died", "shutdown", "preempted", "rewound")


class Metrics:
    """Collects on the scraper's thread, with a connection of its own."""

    def __init__(self, service: Service, phase: Callable[[], Phase]) -> None:
        self._service = service
        self._phase = phase
        self._store = Store(service.settings)
        self._registry = CollectorRegistry()
        self._registry.register(self)
        histogram = Histogram(
            "tokenq_time_to_first_token_seconds",
            "From submit to first token, for this worker's jobs.",
            ["model", "priority"],
            buckets=_FIRST_TOKEN_BUCKETS,
            registry=self._registry,
        )
        series = {priority: histogram.labels(service.model, priority) for priority in PRIORITIES}
        service.tally.first_token_observers.append(
            lambda priority, seconds: series[priority].observe(seconds)
        )

    def render(self) -> str:
        return (generate_latest(self._registry) + generate_latest(REGISTRY)).decode()

    def collect(self) -> Iterator[Metric]:
        yield from self._of_worker()
        try:
            models = self._store.run(overview(), retry_for=0)
        except TokenqError:
            models = None
        yield GaugeMetricFamily(
            "tokenq_redis_up", "Whether Redis answered this scrape.", models is not None
        )
        yield from _of_fleet(models or [])
        if models is not None:
            with suppress(TokenqError):  # an ACL may forbid the second
                yield from _of_archive(self._store.run(archive.status(), retry_for=0))
                yield from _of_memory(self._store.run(memory.usage(), retry_for=0))

    def _of_worker(self) -> Iterator[Metric]:
        service, current = self._service, self._phase()
        phases = GaugeMetricFamily(
            "tokenq_worker_phase", "1 for this worker's phase.", labels=["model", "phase"]
        )
        for phase in get_args(Phase):
            phases.add_metric([service.model, phase], phase == current)
        jobs = GaugeMetricFamily("tokenq_worker_jobs", "Jobs that it holds.", labels=["model"])
        jobs.add_metric([service.model], len(service.active.jobs))
        tokens = CounterMetricFamily("tokenq_tokens", "Tokens that it generated.", labels=["model"])
        tokens.add_metric([service.model], service.tally.tokens)
        yield from (phases, jobs, tokens)


def _of_archive(status: ArchiveStatus | None) -> Iterator[Metric]:
    if status is None:
        return
    working = sum(not archiver.problem for archiver in status.archivers)
    yield GaugeMetricFamily("tokenq_archivers", "Archivers that are working.", working)
    yield GaugeMetricFamily(
        "tokenq_archive_lag_seconds", "The wait of the oldest job or delete.", status.lag
    )
    waiting = GaugeMetricFamily(
        "tokenq_archive_waiting", "Jobs that wait for the archiver.", labels=["action"]
    )
    waiting.add_metric(["store"], status.waiting)
    waiting.add_metric(["delete"], status.deletes)
    yield waiting
    yield CounterMetricFamily("tokenq_archive_stored", "Jobs that were archived.", status.stored)


def _of_memory(usage: memory.Memory) -> Iterator[Metric]:
    yield GaugeMetricFamily("tokenq_redis_memory_bytes", "Redis's memory in use.", usage.used)
    if usage.limit:
        yield GaugeMetricFamily("tokenq_redis_memory_limit_bytes", "Its maxmemory.", usage.limit)


def _of_fleet(models: list[ModelStatus]) -> list[Metric]:
    by_queue = ["model", "priority"]
    depth = GaugeMetricFamily("tokenq_queue_depth", "Waiting jobs.", labels=by_queue)
    age = GaugeMetricFamily(
        "tokenq_queue_oldest_age_seconds", "The wait of the first in line.", labels=by_queue
    )
    paused = GaugeMetricFamily("tokenq_queue_paused", "1 while it is paused.", labels=["model"])
    workers = GaugeMetricFamily("tokenq_workers", "Live workers.", labels=["model", "phase"])
    ended = CounterMetricFamily("tokenq_jobs", "Jobs that ended.", labels=["model", "status"])
    recovered = CounterMetricFamily(
        "tokenq_recoveries", "Running jobs that went back to the queue.", labels=["model", "reason"]
    )
    for model in models:
        paused.add_metric([model.name], model.paused)
        for priority, queue in model.queues.items():
            depth.add_metric([model.name, priority], queue.depth)
            age.add_metric([model.name, priority], queue.oldest_age)
        for phase in get_args(Phase):
            workers.add_metric([model.name, phase], sum(w.phase == phase for w in model.workers))
        # Zeros too, or `increase` would miss the first of each.
        for name, count in (dict.fromkeys([*_OUTCOMES, *_HAND_BACKS], 0) | model.counts).items():
            (ended if name in _OUTCOMES else recovered).add_metric([model.name, name], count)
    return [depth, age, paused, workers, ended, recovered]
