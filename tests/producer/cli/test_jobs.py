import pytest

from tests.support.command import run
from tokenq_worker.engines.fake import expected_text


def running(stack, prompt="a", **fields):
    job = stack.client.submit(**{"prompt": prompt, "max_tokens": 10**5} | fields)
    next(job.stream_text())
    return job


def test_stream_from_any_seq(served):
    job = served.client.submit(prompt="a")
    events = run(served, "stream", job.id, "--json").values
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert events[-1]["status"] == "completed"
    assert run(served, "stream", job.id, "--json", "--after", 2).values == events[2:]
    rest = run(served, "stream", job.id, "--after", 2).out
    assert events[1]["text"] + rest == expected_text("a") + "\n"


def test_result_as_json(served):
    job = served.client.submit(prompt="a")
    [result] = run(served, "result", job.id, "--json").values
    assert result == job.result().model_dump(mode="json")


@pytest.mark.parametrize("command", ["stream", "result"])
@pytest.mark.parametrize("form", [[], ["--json"]])
def test_the_exit_code_says_how_the_job_ended(served, command, form):
    stopped, cancelled = running(served), running(served)
    stopped.stop()
    cancelled.cancel()
    assert run(served, command, stopped.id, *form).code == 0
    run(served, command, cancelled.id, *form).refused(6, "cancelled")
    failed = served.client.submit(prompt="!fail:2")
    run(served, command, failed.id, *form).refused(1, "failed")
    late = served.client.submit(prompt="a", max_tokens=10**5, timeout=0.01)
    run(served, command, late.id, *form).refused(7, "expired")


@pytest.mark.parametrize("command", ["stream", "result"])
def test_a_timeout_leaves_the_job(stack, command):
    stack.client.register_model("m")
    job = stack.client.submit(prompt="a")
    ran = run(stack, command, job.id, "--timeout", 0.01)
    assert (ran.code, job.status()) == (4, "queued")
    assert ran.err.startswith("tokenq: no worker is up for m")


@pytest.mark.parametrize(
    "command", ["stream", "result", "status", "stop", "cancel", "delete", "retry"]
)
def test_an_unknown_id(stack, command):
    ran = run(stack, command, "no\x1b[2Jsuch")
    ran.refused(3, "no job")
    assert "\x1b" not in ran.err


def test_stop_keeps_the_output_and_cancel_does_not(served):
    kept, dropped = running(served), running(served)
    assert run(served, "stop", kept.id).out == "stopped\n"
    ran = run(served, "cancel", "unknown", dropped.id, kept.id, "--json")
    ran.refused(3, "unknown")
    assert ran.values == [
        {"job_id": dropped.id, "status": "cancelled"},
        {"job_id": kept.id, "status": "stopped"},
    ]
    assert run(served, "result", kept.id, dropped.id).out == kept.result().text + "\n"


def test_delete(served):
    job = running(served)
    assert run(served, "delete", job.id).out == "deleted\n"
    assert run(served, "status", job.id).code == 3


def test_failed_jobs_are_listed_and_retried_once(served):
    job = served.client.submit(prompt="!invalid")
    run(served, "result", job.id).refused(1)
    assert f"{job.id}: invalid_request: " in run(served, "failed", "--limit", 1000).out
    [retried] = run(served, "retry", job.id, "--json").values
    assert run(served, "retry", job.id).out == retried["new_job_id"] + "\n"
    assert job.id not in [info["job_id"] for info in run(served, "failed", "--json").values]
