import signal

import pytest

from harness.processes import wait_until
from harness.stack import MODEL
from tests.support.command import run


def test_the_fleet(served):
    served.client.submit(prompt="a").result()
    [model] = run(served, "status", "--json").values
    [worker] = model["workers"]
    _, models = run(served, "status").out.split("\n\n")
    lines = [line.split() for line in models.splitlines()]
    assert lines[0] == [MODEL, "generate"]
    assert lines[-1][:2] == [worker["name"], "ready"]
    assert any(line[0] == "Ended" for line in lines)


def test_register_queue_and_forget(stack):
    assert "tokenq dev" in run(stack, "status").out
    assert run(stack, "register", "m").out == "m is registered\n"
    job = stack.client.submit(prompt="a", priority="batch")
    shown = run(stack, "status").out
    assert "0 normal, 1 batch (oldest " in shown
    assert "No worker is up" in shown
    assert run(stack, "status", job.id).out.splitlines()[1].split()[:3] == [job.id, "queued", "m"]

    run(stack, "forget", "m").refused(1, "waiting jobs")
    run(stack, "forget", "mm").refused(2, "known: m")
    job.cancel()
    assert run(stack, "forget", "m", "--json").values == [{"model": "m", "status": "forgotten"}]
    assert stack.client.models() == []


def test_names_are_neither_markup_nor_escapes(stack):
    stack.client.register_model("[/red]:smile:\x1b[2J")
    job = stack.client.submit(prompt="a")
    for arguments in ([], [job.id]):
        assert "[/red]:smile:\\x1b[2J" in run(stack, "status", *arguments).out


@pytest.mark.slow
def test_watch_goes_on_until_the_job_ends(served):
    job = served.client.submit(prompt="a", max_tokens=10**5, timeout=1)
    states = [info["status"] for info in run(served, "status", job.id, "--watch", "--json").values]
    assert states[-1] == "expired"
    assert set(states[:-1]) <= {"queued", "running"}
    ran = run(served, "status", job.id, "--watch", terminal=True)
    assert (ran.code, "expired" in ran.out) == (0, True)


def test_memory_is_shown_against_its_limit(own_redis, own_stack):
    own_redis.redis.config_set("maxmemory", 0)
    assert "with no limit" in run(own_stack, "status").out
    own_redis.redis.config_set("maxmemory", "2gb")
    assert " MB of 2.0 GB used (0%)" in run(own_stack, "status").out
    [storage] = run(own_stack, "status", "--storage", "--json").values
    assert 0 < storage["memory"]["used"] < storage["memory"]["limit"] == 2**31
    own_redis.redis.execute_command("ACL", "SETUSER", "default", "-info")
    assert "may not see its memory" in run(own_stack, "status").out
    run(own_stack, "status", "--storage", "a").refused(2, "no job ids")


@pytest.mark.slow
def test_a_job_tells_where_it_ran_and_why_it_moved(stack):
    first = stack.worker(grace=0)
    job = stack.client.submit(prompt="a", max_tokens=10**5)
    next(job.stream_text())
    first.signal(signal.SIGTERM)
    first.wait()
    second = stack.worker()
    wait_until(lambda: job.status() == "running")

    def runs(*command):
        rows = [line.split() for line in run(stack, *command).out.splitlines()[-2:]]
        return [(row[0], row[1], row[-1]) for row in rows]

    moved = ("1", first.name, "shutdown")
    assert runs("jobs", "--status", "running") == [moved, ("2", second.name, "-")]
    job.stop()
    assert runs("status", job.id) == [moved, ("2", second.name, "stopped")]
    for command in ("status", "result"):
        [shown] = run(stack, command, job.id, "--json").values
        assert [one["moved"] for one in shown["runs"]] == ["shutdown", None]
