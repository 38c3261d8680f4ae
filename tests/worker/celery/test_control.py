"""Celery's remote control, from an app that has only Celery."""

import psutil
import pytest
from celery import Celery

from harness.processes import wait_until
from tests.support.outages import answers_ping, runs_a_job

pytestmark = pytest.mark.slow

ENDLESS = {"prompt": "a", "max_tokens": 10**5}


@pytest.fixture
def app(own_redis):
    with Celery(broker=own_redis.url, set_as_current=False) as app:
        yield app


def ask(app, worker, command, **arguments):
    options = {"destination": [worker.name], "reply": True, "timeout": 30}
    [reply] = app.control.broadcast(command, arguments, **options)
    return reply[worker.name]


def test_each_running_job_is_an_active_task_and_takes_no_thread(app, own_stack):
    worker = own_stack.worker("--step", "0.05")
    assert answers_ping(own_stack.url, worker)
    jobs = own_stack.client.submit_many([ENDLESS] * 60)
    wait_until(lambda: worker.report().jobs == len(jobs))
    assert psutil.Process(worker.pid).num_threads() < len(jobs) / 2
    active = {task["id"]: task["name"] for task in ask(app, worker, "active")}
    assert active == {job.id: "tokenq.run" for job in jobs}
    assert ask(app, worker, "query_task", ids=[jobs[0].id])[jobs[0].id][0] == "active"

    assert "ok" in ask(app, worker, "revoke", task_id=[job.id for job in jobs])
    assert {job.status() for job in jobs} == {"cancelled"}
    wait_until(lambda: ask(app, worker, "active") == [])
    assert ask(app, worker, "stats")["total"] == {"tokenq.run": len(jobs)}


def test_it_names_its_task_and_queue_and_keeps_to_them(app, own_stack):
    worker = own_stack.worker()
    assert answers_ping(own_stack.url, worker)
    queue = f"{own_stack.prefix}:queue:{worker.model}"
    assert "error" in ask(app, worker, "cancel_consumer", queue=queue)
    assert "error" in ask(app, worker, "add_consumer", queue="celery")
    assert "error" in ask(app, worker, "pool_grow", n=1)
    assert "error" in ask(app, worker, "rate_limit", task_name="tokenq.run", rate_limit="1/s")
    assert ask(app, worker, "stats")["pool"]["max-concurrency"] == worker.report().slots
    assert ask(app, worker, "registered") == ["tokenq.run"]
    assert [one["name"] for one in ask(app, worker, "active_queues")] == [queue]
    assert runs_a_job(own_stack.client)


@pytest.mark.parametrize(("load", "phase"), [("0", "ready"), ("600", "loading")])
def test_shutdown_stops_it(app, own_stack, load, phase):
    worker = own_stack.worker("--load", load, wait=False).wait_for_phase(phase)
    assert answers_ping(own_stack.url, worker)
    app.control.shutdown([worker.name])
    assert worker.wait() == 0
    assert worker.report() is None
