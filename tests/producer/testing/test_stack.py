import tempfile
from pathlib import Path

import httpx
import psutil
import pytest

from harness.images import about, data_url, picture, saved
from harness.processes import wait_until
from tokenq import JobNotFound


def test_submitted_shows_jobs_of_every_interface_and_state_in_order(fake):
    fake.client.submit(prompt="ended", temperature=0.5).result()
    body = {"model": "fake", "messages": [{"role": "user", "content": "gone"}], "store": False}
    httpx.post(f"{fake.url}/v1/chat/completions", json=body).raise_for_status()
    fake.client.submit(prompt="cancelled").cancel()
    waiting = fake.client.submit(prompt="not waited for")
    ended, gone, cancelled, last = fake.submitted
    assert (ended.prompt, ended.temperature, ended.model) == ("ended", 0.5, "fake")
    assert (gone.messages, cancelled.prompt) == (body["messages"], "cancelled")
    assert last.job_id == waiting.id


def test_a_reset_leaves_no_job_key_or_rule_and_starts_nothing_again(fake):
    [pid] = {
        worker.pid
        for model in fake.client.models()
        for worker in model.workers
        if model.name == "fake"
    }
    for number in range(3):
        fake.reply(text := f"round {number}")
        job = fake.client.submit(prompt=text, job_id="same", idempotency_key="same")
        assert job.result().text == text
        fake.reply("never", delay=600, times=None)
        fake.client.submit_many({"prompt": "left behind"} for _ in range(300))
        fake.reset()
        assert (fake.submitted, fake.unused) == ([], 0)
        with pytest.raises(JobNotFound):
            job.status()
    assert pid in {worker.pid for model in fake.client.models() for worker in model.workers}


def test_a_reset_resumes_a_model_that_was_paused(fake):
    fake.client.pause_model("fake")
    fake.client.submit(prompt="left behind")
    fake.reset()
    assert not any(model.paused for model in fake.client.models())
    fake.reply("Mine")
    assert fake.client.submit(prompt="a").result().text == "Mine"


@pytest.mark.slow
def test_a_worker_that_is_killed_leaves_no_image(fake):
    chat = about(data_url(saved(picture())))
    fake.client.submit(messages=chat).result()
    [report] = next(model for model in fake.client.models() if model.name == "fake").workers
    worker = psutil.Process(report.pid)
    for decoder in worker.children():
        decoder.suspend()
    fake.client.submit(messages=chat)
    temporary = Path(worker.environ().get("TMPDIR", tempfile.gettempdir()))
    folder = wait_until(lambda: next(temporary.glob("tokenq-images-*"), None))
    fake.restart()
    assert not folder.exists()


@pytest.mark.slow
@pytest.mark.parametrize("left", ["a key", "a file", "a dead worker"])
def test_more_than_jobs_is_removed_by_a_new_start(fake, left):
    count = len(fake.client.models())
    if left == "a key":
        fake.client.add_tenant("ann")
        fake.client.remove_tenant("ann")
    elif left == "a file":
        upload = {"files": {"file": ("a.jsonl", b"{}")}, "data": {"purpose": "batch"}}
        httpx.post(f"{fake.url}/v1/files", **upload).raise_for_status()
    else:
        worker = psutil.Process(fake.client.models()[0].workers[0].pid)
        worker.kill()
        wait_until(lambda: worker.status() == psutil.STATUS_ZOMBIE and worker.num_threads() == 1)
    fake.reset()
    fake.start(gateway=True)
    assert httpx.get(f"{fake.url}/v1/files").json()["data"] == []
    assert [len(model.workers) for model in fake.client.models()] == [1] * count
    assert fake.client.submit(prompt="a").result().status == "completed"
