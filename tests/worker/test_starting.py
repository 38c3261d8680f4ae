import json
import signal

import pytest

from harness.processes import free_port
from harness.stack import Stack
from tokenq import JobFailed
from tokenq_worker.engines.fake import expected_text

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("flags", "advice"), [(["--pool=prefork"], "leave out --pool"), (["--lease", "x"], "lease")]
)
def test_a_bad_flag_is_refused_in_one_line(stack, flags, advice):
    worker = stack.worker(*flags, wait=False)
    assert worker.wait() == 2
    assert advice in worker.log
    assert worker.log.count("\n") == 1


def test_a_missing_redis_is_reported_in_one_line(tmp_path):
    with Stack(f"redis://127.0.0.1:{free_port()}/0", tmp_path) as stack:
        worker = stack.worker(wait=False)
        assert worker.wait() == 1
        assert "TOKENQ_REDIS_URL" in json.loads(worker.log)["event"]


def test_a_job_queued_during_the_load_runs_after_it(stack):
    worker = stack.worker("--load", "1.5", wait=False).wait_for_phase("loading")
    assert stack.client.submit(prompt="a").result().text == expected_text("a")
    assert [json.loads(line)["event"] for line in worker.log.splitlines()] == ["loading", "ready"]


def test_a_model_that_never_loaded_is_forgotten(stack):
    worker = stack.worker("--load", "999", wait=False).wait_for_phase("loading")
    worker.signal(signal.SIGTERM)
    assert worker.wait() == 0
    assert stack.client.models() == []


def test_requests_are_validated_again_and_no_text_is_logged(stack, redis_server):
    stack.client.register_model("scripted")
    forged = ['{"prompt": "MARKER", "max_tokens": 10.5}', "MARKER", "[]"]
    bad = stack.client.submit_many([{"prompt": "a"}] * len(forged))
    for job, request in zip(bad, forged, strict=True):
        redis_server.redis.hset(f"{stack.prefix}:job:{job.id}", "request", request)
    bad += stack.client.submit_many(
        [{"prompt": "MARKER !fail:1"}, {"prompt": "MARKER", "formatter": "raises"}]
    )
    good = stack.client.submit(prompt="MARKER")
    worker = stack.worker(formatters=["tests.support.formatters"], log_level="debug")
    for job in bad:
        with pytest.raises(JobFailed):
            job.result()
        assert job.id in worker.log
    assert "max_tokens" in bad[0].info().error.message
    assert good.result().status == "completed"
    assert "MARKER" not in worker.log
