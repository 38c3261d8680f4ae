"""What that commit stored opens whole, finishes or is delivered, and is archived."""

import json
from pathlib import Path

import pytest
from celery import Celery

from harness.processes import wait_until
from harness.stack import MODEL
from tests.support.webhooks import receiving
from tokenq import JobConflict, State
from tokenq.batch import Batch
from tokenq_worker.engines.fake import expected_text


def holds(now, then):
    """Whether it says all that it did then. It may say more."""
    if isinstance(then, dict):
        return all(name in now and holds(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def check_ended_jobs(old):
    client, ended = old.client, old.data["ended"]
    for name, job in ended.items():
        [result] = client.results([client.job(job["id"])])
        then = job["result"] | {"created_at": result.created_at}  # which the fixture has moved
        assert holds(result.model_dump(mode="json"), then), name
    keyed = {"max_tokens": 4, "idempotency_key": "order-17"}
    assert client.submit(prompt="keyed", **keyed).id == ended["keyed"]["id"]
    with pytest.raises(JobConflict):
        client.submit(prompt="other", **keyed)
    with pytest.raises(JobConflict):
        client.submit(prompt="other", job_id="my-job")
    assert client.submit(prompt="named", max_tokens=4, job_id="my-job").status() == "completed"
    failed = [info.job_id for info in client.failed()]
    assert failed == [ended["its retry"]["id"], ended["failed"]["id"]]


def archive_and_wipe(old):
    old.archiver()
    old.client.jobs_page()  # which waits until the old jobs have been found
    wait_until(lambda: not old.client.archive().waiting)
    old.redis.flushall()
    old.client.register_model(MODEL)


def test_jobs_in_every_state_open_with_their_logs_and_keys(old):
    check_ended_jobs(old)
    for job in old.data["ended"].values():
        events = old.client.job(job["id"]).stream(after=1)
        assert holds([json.loads(event.to_json()) for event in events], job["events"][1:])
    states = {job["result"]["status"] for job in old.data["ended"].values()}
    states |= {old.client.job(job_id).status() for job_id in old.data["live"].values()}
    assert states == set(State)


def test_ended_jobs_are_archived_with_the_time_that_they_had_left(old):
    archive_and_wipe(old)
    check_ended_jobs(old)
    ended = old.data["ended"]
    assert {job["id"] for job in ended.values()} <= {info.job_id for info in old.client.jobs()}
    retry = old.client.job(ended["failed"]["id"]).retry()
    assert retry.request() == {"model": MODEL, "prompt": "failed !fail:2", "max_tokens": 4}
    expiry = {
        name: old.redis.hget(f"tokenq:job:{job['id']}", "archived") for name, job in ended.items()
    }
    assert expiry["for ever"] == "-1"
    assert 6.9 < (int(expiry["completed"]) / 1000 - old.redis.time()[0]) / 86400 < 7.1


@pytest.mark.parametrize("archived_first", [False, True])
def test_live_jobs_finish_and_all_that_waited_is_delivered(old, archived_first):
    client, ended, live = old.client, old.data["ended"], old.data["live"]
    if archived_first:
        for log in (f"tokenq:log:{job['id']}" for job in ended.values()):
            old.redis.delete(log)  # as a quarter of an hour later, when records leave at once
        old.archiver()
        wait_until(lambda: not old.redis.exists(f"tokenq:job:{ended['completed']['id']}"))
        wait_until(lambda: not client.archive().waiting)
    running = client.job(live["running"])
    sent = old.data["redis"][f"tokenq:log:{running.id}"][2]
    with receiving() as receiver:
        old.worker(webhooks={"app": receiver.url}, webhook_secret=receiver.secret, lease=1)
        events = [json.loads(event.to_json()) for event in running.stream()]
        assert holds(events[: len(sent)], [json.loads(entry["event"]) for _, entry in sent])
        assert "".join(event.get("text", "") for event in events) == expected_text("running", 40)
        for job_id in (running.id, ended["webhook refused"]["id"], ended["expired"]["id"]):
            [seen] = receiver.wait_for(job := client.job(job_id))
            assert seen.payload["data"] == job.info().model_dump(mode="json")

    queued = client.submit(prompt="queued", max_tokens=4, idempotency_key="order-18", timeout=3600)
    assert (queued.id, queued.result().text) == (live["queued"], expected_text("queued", 4))
    texts = {
        "task-reported": expected_text("task-reported", 2),
        "task-unreported": ended["task-unreported"]["result"]["choices"][0]["text"],
        "task-running": expected_text("task-running", 40),
        "task-unread": expected_text("task-unread", 40),
    }
    with Celery(backend=old.url, set_as_current=False) as app:
        wait_until(lambda: all(app.backend.get_state(task) == "SUCCESS" for task in texts))
        results = {task: app.backend.get_result(task) for task in texts}
    assert {task: result["choices"][0]["text"] for task, result in results.items()} == texts


@pytest.mark.parametrize("wiped", [False, True])
def test_a_half_finished_batch_goes_on_and_redoes_no_row(old, wiped):
    if wiped:
        archive_and_wipe(old)
    old.worker(lease=1)
    before, batch = Path("out.jsonl").read_text(), Batch("out.jsonl", old.client)
    assert (batch.status().state, batch.status().done) == ("interrupted", 4)
    assert batch.run("in.txt", max_tokens=3).succeeded == 12
    after = Path("out.jsonl").read_text()
    assert after.startswith(before)
    lines = [json.loads(line) for line in after.splitlines()]
    assert [line["text"] for line in lines] == [expected_text(f"row {n}", 3) for n in range(12)]
    # Rows 5 to 8 had ended in Redis and were not in the folder yet, so only the last four ran.
    others = 0
    if not wiped:
        others = int(old.data["redis"][f"tokenq:counts:{MODEL}"][2]["completed"])
        for job_id in (*old.data["live"].values(), "task-running", "task-unread"):
            *_, done = old.client.job(job_id).stream(appears_within=30)
            others += done.status == "completed"
    assert old.client.models()[0].counts["completed"] == others + 4
