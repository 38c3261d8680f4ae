"""A batch goes on through the death of any process and of Redis's data, with each row once."""

import signal

import psutil
import pytest

from harness.processes import wait_until
from tests.support.batches import check_output, line, lines, rows, start, until
from tests.support.webhooks import receiving

pytestmark = pytest.mark.slow

PROMPTS = [f"row {number % 2400}" for number in range(3000)]
TEXT = lines(PROMPTS, seed=1)
COUNTS = {"total": 4, "completed": 2, "failed": 2}
SLOW = "--step", "0.004", "--slots", "32"


def after(api, batch, count):
    found = until(api, batch, lambda batch: batch.request_counts.completed >= count)
    assert found.status == "in_progress"


def running_it(archivers):
    """The one whose working copy is open."""
    [found] = [
        archiver
        for archiver in archivers
        if any(f.path.endswith("ledger.db") for f in psutil.Process(archiver.pid).open_files())
    ]
    return found


def test_each_process_is_killed_and_redis_is_wiped(site):
    worker = site.worker(*SLOW, wait=False, lease=1)
    archiver, gateway = site.archiver(batch_lease=1), site.gateway()
    batch = start(api := gateway.openai(), TEXT)

    after(api, batch, 200)
    archiver.kill()
    gateway.kill()
    archiver, api = site.archiver(batch_lease=1), site.gateway().openai()
    after(api, batch, api.batches.retrieve(batch.id).request_counts.completed + 1)
    worker.kill()
    site.redis.flushall()
    site.server.kill()
    site.server.start()
    if site.postgres:
        site.postgres.kill()
        site.postgres.start()
    site.worker()
    wait_until(lambda: api._client.get("batches").is_success)

    batch = until(api, batch)
    check_output(api, batch, PROMPTS)
    assert batch.usage.output_tokens == 2400 * 16
    assert not site.jobs_in_redis()
    wait_until(lambda: not list(site.folder.glob("batches/*")), what="the working copies to go")


def test_a_second_archiver_takes_over_and_the_first_cannot_write_once_it_wakes(site):
    site.worker(*SLOW, wait=False)
    archivers = [site.archiver(batch_lease=1) for _ in range(2)]
    batch = start(api := site.gateway().openai(), TEXT)
    after(api, batch, 200)
    frozen = psutil.Process(running_it(archivers).pid)
    with site.between_writes():
        frozen.suspend()
        wait_until(lambda: frozen.status() == psutil.STATUS_STOPPED)
    after(api, batch, api.batches.retrieve(batch.id).request_counts.completed + 1)
    frozen.resume()
    batch = until(api, batch)
    check_output(api, batch, PROMPTS)
    assert batch.usage.output_tokens == 2400 * 16
    assert all(archiver.alive for archiver in archivers)
    assert not site.jobs_in_redis()


def test_a_stopped_archiver_hands_over_at_once_and_a_killed_check_is_made_again(sqlite_site):
    site = sqlite_site
    site.worker(*SLOW, wait=False)
    archiver = site.archiver(batch_lease=600)
    batch = start(api := site.gateway().openai(), TEXT)
    wait_until(psutil.Process(archiver.pid).children)
    psutil.Process(archiver.pid).children()[0].kill()
    after(api, batch, 1)
    psutil.Process(archiver.pid).send_signal(signal.SIGTERM)
    wait_until(lambda: not archiver.alive)
    site.archiver()
    check_output(api, until(api, batch), PROMPTS)
    assert site.completed() == 2400


def test_a_cancel_and_its_webhook_wait_for_an_archiver_and_outlast_a_wipe(sqlite_site):
    site = sqlite_site
    archiver = site.archiver(batch_lease=1)
    batch = start(api := site.gateway().openai(), lines("abc"), extra_body={"webhook": "app"})
    wait_until(site.jobs_in_redis)
    archiver.kill()
    assert api.batches.cancel(batch.id).status == "cancelling"
    assert api.batches.cancel(start(api, lines("a")).id).status == "cancelled"
    site.archiver()
    assert until(api, batch).request_counts.failed == 3
    assert not site.jobs_in_redis()
    wait_until(lambda: site.redis.keys("tokenq:outbox:*"))
    site.wipe()
    with receiving() as hooks:
        site.worker(webhooks={"app": hooks.url}, webhook_secret=hooks.secret)
        assert hooks.wait_for(batch)[0].payload["type"] == "batch.cancelled"


def test_a_batch_that_no_archiver_can_read_is_cancelled_or_expires_all_the_same(sqlite_site):
    site, text = sqlite_site, lines(["a", "!invalid", "b"]) + line(3, prompt="c", model="late")
    site.client.register_model("late")
    worker, archiver = site.worker(wait=False), site.archiver(batch_lease=1)
    api = site.gateway().openai()
    worker.wait_for_phase("ready")
    cancelled, expiring = start(api, text), start(api, text, completion_window="6s")
    for batch in (cancelled, expiring):
        until(api, batch, lambda batch: batch.request_counts.to_dict() == COUNTS | {"failed": 1})
    archiver.kill()
    (working_copies := site.folder / "batches").rename(site.folder / "gone")
    working_copies.touch()
    unchecked = start(api, text, completion_window="1s")
    site.archiver(batch_lease=1)
    site.worker(model="late", wait=False)
    api.batches.cancel(cancelled.id)

    assert until(api, unchecked).status == "expired"
    for batch, status in ((cancelled, "cancelled"), (expiring, "expired")):
        batch = until(api, batch)
        assert (batch.status, batch.request_counts.to_dict()) == (status, COUNTS)
        assert "could not read the input" in batch.progress["note"]
        assert {row["custom_id"] for row in rows(api, batch.output_file_id)} == {"0", "2"}
        assert [row["custom_id"] for row in rows(api, batch.error_file_id)] == ["1"]
    assert not site.jobs_in_redis()

    working_copies.unlink()
    batch = until(api, api.post(f"/batches/{cancelled.id}/retry", cast_to=type(cancelled)))
    assert [row["custom_id"] for row in rows(api, batch.output_file_id)] == ["0", "2", "3"]
