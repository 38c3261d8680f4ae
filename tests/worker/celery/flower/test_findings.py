"""What the overview makes of a fleet, in words and in lines."""

import pytest

from tokenq_schemas.archive import ArchiveStatus
from tokenq_schemas.fleet import ModelStatus, QueueStatus, WorkerReport
from tokenq_schemas.requests import PRIORITIES
from tokenq_store.redis.keys import OTHERS
from tokenq_store.redis.memory import Memory
from tokenq_worker.celery.flower.charts import MOST_LINES, charts
from tokenq_worker.celery.flower.findings import Evidence, findings

NO_ARCHIVER = ArchiveStatus(archivers=[], waiting=1, deletes=0, lag=1, stored=0)
WARM, COLD = {"prompt": 10**4, "cached": 9000}, {"prompt": 10**4}


def said(phase="ready", jobs=4, wait=0, paused=False, steps=({},), tenants=None, **storage):
    about = {"pid": 1, "started_at": 0, "slots": 4, "tokens_per_second": 0}
    model = ModelStatus(
        name="m",
        kind="generate",
        aliases=[],
        queues=dict.fromkeys(PRIORITIES, QueueStatus(depth=0, oldest_age=0))
        | {"normal": QueueStatus(depth=3 * bool(wait), oldest_age=wait)},
        workers=[WorkerReport(name="w", phase=phase, jobs=jobs, **about)] if phase else [],
        counts={},
        paused=paused,
    )
    by_model = {step: {"m": row} for step, row in enumerate(steps)}
    storage = {"memory": None, "archive": None} | storage
    found = findings(Evidence([model], by_model, {0: tenants or {}}, **storage))
    return " ".join(f"{one.subject} {one.text}" for one in found)


def test_a_fleet_that_keeps_up_or_is_idle_has_no_findings():
    assert said(wait=0.5, steps=[WARM] * 9) == said(phase=None) == ""


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"paused": True, "wait": 5}, "m is paused. Waiting: 3 normal jobs for up to 5.0 s."),
        ({"phase": None, "wait": 1}, "m has no worker up."),
        ({"phase": "loading", "wait": 1}, "m has only workers that are loading."),
        ({"wait": 30}, "m is busy, with 4 jobs on 4 slots."),
        ({"wait": 30, "jobs": 0}, "m has idle workers"),
        ({"wait": 30, "tenants": {"a": {"depth": 3}, "b": {"depth": 1}}}, "a is the tenant of 75%"),
        ({"phase": "hung"}, "w has a hung engine."),
        ({"steps": [{"lease_expired": 2, "preempted": 9}]}, "m recovered 2 jobs"),
        ({"steps": [WARM] * 3 + [COLD] * 6}, "0% of its prompts in the cache, down from 90%"),
        ({"memory": Memory(used=8, limit=10)}, "Redis is 80% full"),
        ({"archive": NO_ARCHIVER}, "no archiver is up"),
    ],
)
def test_each_cause_is_named(state, words):
    assert words in said(**state)


def test_lines_add_up_and_a_step_that_nobody_recorded_is_a_gap():
    rows = {f"t{n}": {"tokens": 10 * n, "weight": n} for n in range(1, 11)}
    drawn = charts({1: rows, 2: {}, 3: {}}, {1: {"": {"memory": 5}}, 3: {"": {"memory": 6}}})
    assert (len(drawn["names"]), drawn["names"][-1]) == (MOST_LINES + 1, OTHERS)
    assert drawn["work"]["tokens"]["total"] == [55, None, 0]
    assert drawn["work"]["tokens"]["lines"][-1] == [1 + 2 + 3, None, 0]
    assert drawn["storage"]["memory"] == [5, None, 6]
