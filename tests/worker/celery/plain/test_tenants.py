"""A tenant's limits hold for plain tasks, and erasing reaches them."""

import signal

import pytest
from celery.exceptions import TaskRevokedError

from harness.processes import wait_until
from tokenq_store.redis import tasks

pytestmark = pytest.mark.slow
WAIT = {"timeout": 30, "interval": 0.02}


def test_limits_and_erasing(stack, web):
    def send(**fields):
        request = {"prompt": "private", "tenant": "ann", "max_tokens": 1} | fields
        return web.llm(stack, request).delay()

    client = stack.client
    stack.worker()
    client.add_tenant("ann", key=False, max_priority="normal", tokens_per_minute=10**5)
    with pytest.raises(ValueError, match="max_priority"):
        send(priority="interactive").get(**WAIT)
    assert send().get(**WAIT)["tenant"] == "ann"

    running, waiting = send(max_tokens=10**6), send()
    wait_until(lambda: web.redis.hget(f"{stack.prefix}:task:{waiting.id}", "tenant"))
    assert not web.redis.exists(f"{stack.prefix}:job:{waiting.id}")
    assert send(tenant="bob").get(**WAIT)["status"] == "completed"
    client.erase_tenant("ann")
    for task in (running, waiting):
        with pytest.raises(TaskRevokedError):
            task.get(**WAIT)
    wait_until(lambda: not web.redis.keys(f"{stack.prefix}:task:*"))

    client.add_tenant("bob", key=False, tokens_per_day=1)
    with pytest.raises(RuntimeError, match="budget_spent"):
        send(tenant="bob").get(**WAIT)


def test_erasing_leaves_nothing_in_tasks_that_have_yet_to_be_reported(stack, web):
    def stored():
        names = web.redis.scan_iter(f"{stack.prefix}:*", _type="hash")
        return str([web.redis.hgetall(name) for name in names])

    worker, request = stack.worker(), {"prompt": "private", "tenant": "erased-name"}
    running, revoked, stopped = (
        web.llm(stack, request | {"max_tokens": 10**6}).delay() for _ in "abc"
    )
    later, called_off = (web.llm(stack, request, countdown=600).delay() for _ in "ab")
    sent = running, revoked, stopped, later, called_off
    for task in sent:
        wait_until(lambda task=task: web.redis.hget(f"{stack.prefix}:task:{task.id}", "tenant"))
    worker.signal(signal.SIGSTOP)
    stack.client.run(tasks.revoke([revoked.id, called_off.id]))
    stack.client.job(stopped.id).stop()
    assert "private" in stored()
    stack.client.erase_tenant("erased-name")
    assert [word for word in request.values() if word in stored()] == []
    worker.signal(signal.SIGCONT)
    for task in sent:
        with pytest.raises(TaskRevokedError):
            task.get(**WAIT)
    wait_until(lambda: not web.redis.keys(f"{stack.prefix}:task:*"))
