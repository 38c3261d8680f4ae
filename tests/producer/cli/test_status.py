import pytest

from harness.stack import MODEL
from tests.support.command import run


def test_the_fleet(served):
    served.client.submit(prompt="a").result()
    [model] = run(served, "status", "--json").values
    [worker] = model["workers"]
    lines = [line.split() for line in run(served, "status").out.splitlines()]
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
