"""One trace from a caller to the first token, as an OTLP collector gets it."""

import json
import subprocess
import sys

import pytest

from harness.collector import Collector
from harness.stack import MODEL
from tests.support.traces import CHAT, JOB, SECRET, family, named, submit
from tokenq_store.redis import traces


def test_an_apps_trace_goes_on_through_both_clients(traced, tmp_path):
    (rows := tmp_path / "rows.jsonl").write_text(json.dumps({"prompt": SECRET, "max_tokens": 2}))
    collector, command = traced.collector, [sys.executable, "-m", "tests.tracing.app", SECRET, rows]
    ids = json.loads(subprocess.check_output(command, env=traced.env(model=MODEL) | collector.env))
    for name, jobs in {"sync": 1, "async": 1, "sync many": 2, "async many": 2}.items():
        expected = [("request", ""), ("tokenq.submit", "request"), *JOB * jobs]
        assert family(collector.trace(ids[name], len(expected))) == sorted(expected), name
    for name in ("sync retry", "async retry"):
        failures = [span for span in collector.trace(ids[name], 6) if span.failed]
        assert [span.name for span in failures] == ["tokenq.job", "tokenq.attempt"]
        assert {span.attributes["error.type"] for span in failures} == {"engine_error"}
    _, refused = collector.trace(ids["refused"], 2)
    assert (refused.failed, refused.attributes) == (True, {"error.type": "ValidationError"})
    assert [len(collector.trace(ids[name], 1)) for name in ("again", "batch")] == [2, 1]
    assert SECRET.encode() not in collector.received


def test_an_error_that_quotes_the_request_stays_out(fake, parent):
    fake.fail(f"cannot do {SECRET}")
    job = submit(fake, parent, prompt="a", model="fake", metadata={"note": SECRET})
    [result] = fake.client.results([job], 30)
    [story] = fake.client.run(traces.take(10))
    assert SECRET in result.error.message
    assert story.job.error.code == result.error.code
    assert SECRET not in repr(story)


def test_a_trace_has_the_attempt_of_a_killed_worker(stack, parent):
    collector = stack.own(Collector())
    first = stack.worker("--step", "0.2", lease=1, environment=collector.env)
    job = submit(stack, parent, prompt=SECRET, max_tokens=200)
    next(job.stream_text())
    first.kill()
    second = stack.worker(lease=1, environment=collector.env | {"OTEL_SERVICE_NAME": "ours"})
    result = job.result(60)
    whole, *parts = collector.trace(parent.trace, 6)
    names = ["queue", "attempt", "first_token", "queue", "attempt"]
    assert [span.name for span in parts] == [f"tokenq.{name}" for name in names]
    wait, lost, token, again, last = parts
    assert (lost.failed, last.failed, whole.failed) == (True, False, False)
    assert lost.attributes["error.type"] == "lease_expired"
    assert [span.attributes["tokenq.worker"] for span in (lost, last)] == [first.name, second.name]
    starts = [span.start for span in (wait, lost, again, last)]
    assert [*starts, whole.end] == [whole.start, wait.end, lost.end, again.end, last.end]
    assert token.parent == lost.id
    assert token.end - whole.start == pytest.approx(result.timings.first_token, abs=1e-5)
    assert (whole.service, whole.attributes["gen_ai.usage.output_tokens"]) == ("ours", 200)


def test_a_job_that_no_worker_saw_has_its_wait(traced, parent):
    traced.client.register_model("idle")
    submit(traced, parent, prompt=SECRET, model="idle").delete()
    spans = traced.collector.trace(parent.trace, 2)
    assert family(spans) == [("tokenq.job", ""), ("tokenq.queue", "tokenq.job")]
    assert named(spans, "job")[0].attributes["tokenq.job.status"] == "cancelled"


def test_a_plain_celery_task_is_traced_by_its_headers(traced, parent):
    from celery import Celery

    with Celery(broker=traced.url, set_as_current=False) as app:
        options = {"queue": f"{traced.prefix}:queue:{MODEL}", "headers": parent.headers}
        app.send_task("tokenq.run", kwargs={"request": CHAT}, **options)
    assert named(traced.collector.trace(parent.trace, 4), "job")[0].parent == parent.id


def test_on_real_vllm(real_stack, parent):
    from harness.models import CHAT_MODEL

    result = submit(real_stack, parent, **CHAT | {"model": CHAT_MODEL}).result(120)
    collector = real_stack.collector
    whole, _, attempt, token = collector.trace(parent.trace, 4)
    assert attempt.start == token.start < token.end <= attempt.end
    assert whole.attributes["gen_ai.usage.input_tokens"] == result.usage.prompt_tokens
    assert whole.attributes["gen_ai.usage.output_tokens"] == result.usage.completion_tokens
    assert {span.service for span in collector.spans} == {"tokenq-worker"}
    assert SECRET.encode() not in collector.received
