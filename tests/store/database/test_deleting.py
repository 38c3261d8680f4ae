"""`delete` reaches Redis and the database, whatever the archivers are doing."""

import re
from random import Random

import pytest

from harness.processes import wait_until
from tokenq import ArchiveUnavailable, JobNotFound, State
from tokenq_store.database import jobs as queries
from tokenq_store.database.answering import answer_some
from tokenq_store.database.connection import Database
from tokenq_store.database.copying import Copier
from tokenq_store.database.settings import ArchiverSettings
from tokenq_store.redis import archiving
from tokenq_store.redis.connection import Store
from tokenq_store.redis.jobs import delete, end

pytestmark = pytest.mark.slow


class Crash(BaseException):
    pass


@pytest.fixture
def by_hand(fleet):
    """The parts of a second archiver, for a test to step through."""
    fleet.archiver().kill()
    settings = ArchiverSettings(redis_url=fleet.url, data_dir=fleet.folder, **fleet.database)
    store, database = Store(settings), Database(settings)
    fleet.redis.delete("tokenq:archive:turn")
    yield store, database, database.open(None)
    store.close()
    database.close()


def assert_not_found(job):
    with pytest.raises(JobNotFound):
        job.info()


def test_an_archived_job_goes_for_good_and_frees_its_names(running, connect):
    client = connect(running, log_ttl=0.05)
    names = {"job_id": "to-delete", "idempotency_key": "to-delete"}
    job = client.submit(prompt="erase these words", echo=True, **names)
    job.result()
    running.gone(job)
    assert b"erase these words" in running.stored_bytes()
    job.delete()
    assert_not_found(job)
    running.caught_up()
    assert job.id not in running.rows()
    assert b"erase these words" not in running.stored_bytes()

    again = client.submit(prompt="another request", **names)
    result = again.result()
    running.gone(again)
    assert again.result() == result
    again.delete()


def test_no_byte_stays_when_rows_have_moved_between_pages(fleet):
    fleet.archiver()
    random, live, deleted = Random(1), {}, set()
    for turn in range(8):
        marks = [f"<{turn}{n:03}>" for n in range(400)]
        requests = [{"prompt": "a", "metadata": {"m": m * random.randint(1, 60)}} for m in marks]
        live |= zip(marks, fleet.client.submit_many(requests), strict=True)
        fleet.client.run(end([live[mark].id for mark in marks], State.STOPPED))
        fleet.caught_up()
        deleted.update(chosen := random.sample(sorted(live), 320))
        fleet.client.run(delete([live.pop(mark).id for mark in chosen]))
    fleet.caught_up()
    assert set(re.findall(r"<\d{4}>", fleet.stored_bytes().decode("latin-1"))) & deleted == set()
    assert fleet.rows() == {job.id for job in live.values()}


def test_with_the_archiver_down_it_holds_at_once_and_is_carried_out_later(fleet):
    archiver = fleet.archiver()
    plain, reused = fleet.ended(), fleet.ended(job_id="reused", metadata={"first": True})
    fleet.gone(plain, reused)
    archiver.kill()
    wait_until(lambda: not fleet.redis.pubsub_channels("tokenq:archivers*"))
    for job in (plain, reused):
        job.delete()
        assert_not_found(job)
    assert fleet.client.archive().deletes == 2
    fleet.ended(job_id="reused", metadata={"first": False})

    fleet.archiver()
    fleet.gone(reused)
    assert fleet.rows() == {"reused"}
    assert reused.info().metadata == {"first": False}
    assert_not_found(plain)


def test_it_outlasts_a_time_without_the_archive(fleet):
    archiver = fleet.archiver()
    fleet.gone(job := fleet.ended())
    archiver.kill()
    wait_until(lambda: not fleet.redis.pubsub_channels("tokenq:archivers*"))
    job.delete()
    fleet.client.forget_archive()
    fleet.archiver()
    assert_not_found(job)
    fleet.caught_up()
    assert fleet.rows() == set()


def test_in_the_middle_of_a_copy_whose_archiver_then_dies(fleet, by_hand, monkeypatch):
    job, add = fleet.ended(), queries.add

    def delete_meanwhile(connection, ended, padding):
        assert [one.id for one in ended] == [job.id]
        job.delete()
        fleet.redis.delete("tokenq:archive:turn")  # as if this archiver had stalled for long
        other = fleet.archiver(wait=False)
        other.wait_for(lambda: len(fleet.client.archive().archivers) > 0)
        add(connection, ended, padding)

    def die(*_):
        raise Crash

    monkeypatch.setattr(queries, "add", delete_meanwhile)
    monkeypatch.setattr(archiving, "release", die)
    with pytest.raises(Crash):
        Copier(*by_hand).step()
    fleet.caught_up()
    assert fleet.rows() == set()
    assert_not_found(job)


def test_in_the_middle_of_a_look_up(fleet, by_hand, monkeypatch):
    job, restore, copier = fleet.ended(), archiving.restore, Copier(*by_hand)
    copier.step()
    fleet.gone(job)
    with pytest.raises(ArchiveUnavailable):
        fleet.hasty.job(job.id).info()  # which leaves its question

    def delete_meanwhile(asked, found):
        assert [one.id for one in found] == [job.id]
        job.delete()
        copier.step()
        assert fleet.rows() == set()
        return restore(asked, found)

    monkeypatch.setattr(archiving, "restore", delete_meanwhile)
    assert answer_some(*by_hand)
    assert_not_found(job)
