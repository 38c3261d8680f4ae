"""The archiver's process: its start, its database, and outages of either."""

import signal
import stat

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from harness.processes import free_port, wait_until
from harness.stack import MODEL, Stack
from tests.store.database.conftest import BRIEF
from tokenq import ArchiveUnavailable, GenerationRequest, JobNotFound, State, TokenqError
from tokenq_schemas.ids import new_job_id
from tokenq_store.database import batch_tables, turns  # noqa: F401
from tokenq_store.database.connection import Database
from tokenq_store.database.settings import ArchiverSettings
from tokenq_store.database.tenant_tables import metadata
from tokenq_store.redis.jobs import end

pytestmark = pytest.mark.slow


def refusal(stack, **settings):
    archiver = stack.archiver(wait=False, **settings)
    assert archiver.wait() in (1, 9)
    assert "Traceback" not in archiver.log
    return archiver.log.splitlines()[-1]


def another_database(fleet):
    return {
        "data_dir": fleet.folder / "other",
        **({"database_url": fleet.postgres.new_database()} if fleet.postgres else {}),
    }


def test_the_migrations_make_the_tables_as_they_are_declared(fleet):
    database = Database(ArchiverSettings(data_dir=fleet.folder, **fleet.database))
    database.open(None)
    with database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
    database.close()


def test_several_start_together_on_old_jobs_and_outlive_each_other(fleet):
    jobs = fleet.client.submit_many({"prompt": "a", "job_id": f"j{n}"} for n in range(1500))
    fleet.client.run(end([job.id for job in jobs], State.STOPPED))
    archivers = [fleet.archiver(wait=False) for _ in range(3)]
    wait_until(lambda: (s := fleet.client.archive()) and s.stored and len(s.archivers) == 3)
    archivers[0].kill()
    archivers[1].signal(signal.SIGTERM)
    assert archivers[1].wait() == 0
    fleet.gone(*jobs)
    assert fleet.rows() == {job.id for job in jobs}
    assert [result.job_id for result in fleet.client.results(jobs)] == [job.id for job in jobs]
    assert len(fleet.sql("SELECT * FROM fleet")) == 1


def test_with_the_archiver_down_nothing_is_lost_and_the_errors_say_so(fleet):
    archiver = fleet.archiver()
    archived, keyed = fleet.ended(), fleet.ended(idempotency_key="old")
    fleet.gone(archived, keyed)
    archiver.signal(signal.SIGTERM)
    assert archiver.wait() == 0

    waiting = fleet.ended(idempotency_key="new", job_id="new")
    as_from_a_gateway = GenerationRequest(prompt="a").model_copy(
        update={"job_id": new_job_id("k.")}
    )
    assert fleet.hasty.submit(as_from_a_gateway).status() == "queued"
    status = fleet.client.archive()
    assert (status.archivers, status.waiting, status.stored) == ([], 1, 2)
    assert fleet.client.archive().lag > status.lag
    assert fleet.redis.ttl("tokenq:job:new") > 6 * 86400
    job = fleet.hasty.job(archived.id)
    for verb in (
        job.result,
        job.cancel,
        lambda: list(job.stream()),
        fleet.hasty.failed,
        fleet.hasty.jobs_page,
        lambda: fleet.hasty.submit(prompt="a", idempotency_key="old"),
    ):
        with pytest.raises(ArchiveUnavailable, match="no archiver is up: start one"):
            verb()
    with pytest.raises(JobNotFound):
        fleet.hasty.job("no-job-had-this-id").info()

    fleet.archiver(wait=False)
    assert archived.result().status == "stopped"  # which waits for it
    fleet.gone(waiting)
    assert fleet.rows() == {archived.id, keyed.id, "new"}


def test_results_that_expire_while_no_archiver_is_up_leave_the_line(fleet):
    fleet.archiver().kill()
    fleet.ended(fleet.new_client(result_ttl=0.01))
    fleet.ended()
    assert fleet.client.archive().waiting == 2
    fleet.worker(wait=False)
    wait_until(lambda: fleet.client.archive().waiting == 1)


def test_with_the_database_down_or_full_nothing_is_lost_and_the_status_says_so(fleet):
    archiver = fleet.archiver()
    with fleet.database_failing(archiver):
        job = fleet.ended(metadata={"note": "private words"})
        [problem] = wait_until(
            lambda: [a.problem for a in fleet.client.archive().archivers if a.problem]
        )
        assert "cannot be used" in problem
        assert fleet.client.archive().waiting == 1
        assert fleet.redis.ttl(f"tokenq:job:{job.id}") > 6 * 86400
    fleet.gone(job)
    assert job.info().metadata == {"note": "private words"}
    wait_until(lambda: not fleet.client.archive().archivers[0].problem)
    for secret in ("private words", getattr(fleet.postgres, "password", "private words")):
        assert secret not in archiver.log + problem


def test_a_row_that_the_database_refuses_is_not_quoted(fleet):
    archiver = fleet.archiver()
    fleet.sql("ALTER TABLE jobs ADD COLUMN extra INTEGER NOT NULL DEFAULT 0 CHECK (extra = 1)")
    fleet.ended(job_id="private-id", metadata={"note": "private words"})
    archiver.wait_for(lambda: "cannot copy" in archiver.log)
    assert "private" not in archiver.log


def test_redis_comes_back_empty(fleet):
    fleet.archiver()
    job = fleet.ended(idempotency_key="k")
    fleet.gone(job)
    fleet.redis.flushall()
    fleet.server.kill()
    fleet.server.start()
    assert job.result().status == "stopped"
    fleet.client.register_model(MODEL)
    assert fleet.client.submit(prompt="a", idempotency_key="k").id == job.id
    wait_until(lambda: fleet.redis.hget("tokenq:archive", "has_names"))
    assert fleet.redis.hlen("tokenq:archive:names") == 1


@pytest.mark.parametrize("field", ["job_id", "idempotency_key"])
def test_names_hold_when_redis_loses_its_last_writes(fleet, field):
    archiver = fleet.archiver()
    wait_until(lambda: fleet.redis.hexists("tokenq:archive", "has_names"))
    with fleet.server.losing_writes():
        fleet.gone(job := fleet.ended(**{field: "mine"}))
        archiver.kill()
    with pytest.raises(ArchiveUnavailable):
        fleet.new_client(call_patience=1).submit(prompt="a", **{field: "mine"})
    fleet.archiver(wait=False)
    again = fleet.client.submit(prompt="a", **{field: "mine"})
    assert (again.id, again.status()) == (job.id, "stopped")


def test_an_expired_name_that_was_left_behind_goes(fleet):
    fleet.redis.hset("tokenq:archive:names", mapping={"expired": 1, "kept": -1})
    fleet.archiver()
    wait_until(lambda: fleet.redis.hkeys("tokenq:archive:names") == ["kept"])


def test_a_backlog_larger_than_redis_is_accepted_and_waits_for_the_archiver(fleet):
    fleet.archiver().kill()
    fleet.redis.config_set("maxmemory", "1gb")
    first = fleet.ended()
    jobs = fleet.client.submit_many([{"prompt": "a", "max_tokens": 100_000}] * 1000)
    fleet.client.run(end([job.id for job in jobs[1:]], State.CANCELLED))
    fleet.redis.config_set("maxmemory", 1)
    worker = fleet.worker(lease=1)
    worker.wait_for(lambda: "wait for `tokenq archiver`" in worker.log)
    assert jobs[0].status() == "queued"
    fleet.archiver()
    wait_until(lambda: jobs[0].status() != "queued")
    assert first.status() == "stopped"


def test_a_worker_tells_a_wiped_redis_that_there_is_an_archive(fleet):
    worker = fleet.worker(wait=False, lease=1)
    archiver = fleet.archiver()
    job = fleet.client.submit(prompt="a", idempotency_key="k")
    job.result()
    fleet.gone(job)
    archiver.kill()
    for _ in range(2):  # so that a whole heartbeat has seen the archive
        fleet.redis.delete(f"tokenq:worker:{worker.name}")
        worker.wait_for_phase("ready")
    fleet.redis.flushall()
    worker.wait_for_phase("ready")
    with pytest.raises(ArchiveUnavailable):
        fleet.hasty.job(job.id).result()
    with pytest.raises(ArchiveUnavailable):
        fleet.hasty.submit(prompt="a", idempotency_key="k")
    assert "is not this fleet's" in refusal(fleet, **another_database(fleet))


def test_a_database_that_is_not_the_fleets_is_refused_and_not_made(fleet):
    fleet.archiver()
    other = another_database(fleet)
    assert "is not this fleet's" in refusal(fleet, **other)
    assert not (fleet.folder / "other").exists()

    with Stack(fleet.url, fleet.folder, "second") as second:
        assert "the fleet with the prefix tokenq" in refusal(second, **fleet.database)
        second.archiver(**other)  # which shows that it was still empty
    assert "the fleet with the prefix second" in refusal(fleet, **other)


def test_a_lost_database_can_be_replaced_or_done_without(fleet):
    first = fleet.archiver()
    lost = fleet.ended(job_id="lost")
    fleet.gone(lost)
    with pytest.raises(TokenqError, match="stop it first"):
        fleet.client.forget_archive()

    fleet.database = another_database(fleet)
    second = fleet.archiver("--replace")
    assert first.wait() == 9
    with pytest.raises(JobNotFound):
        lost.info()
    fleet.gone(new := fleet.ended())
    assert new.info().status == "stopped"

    second.signal(signal.SIGTERM)
    second.wait()
    fleet.client.forget_archive()
    assert fleet.client.archive() is None
    assert fleet.redis.ttl(f"tokenq:job:{fleet.ended().id}") > 6 * 86400


def test_tables_of_a_later_version_are_left_alone(fleet):
    fleet.archiver().kill()
    fleet.sql("UPDATE alembic_version SET version_num = '9999'")
    assert "upgrade tokenq" in refusal(fleet)


def test_sqlites_files_are_private_and_their_removal_is_noticed(stack, redis_server):
    archiver = stack.archiver()
    folder = stack.folder / "archive"
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.iterdir()]}
    files = dict.fromkeys(["archive.db", "archive.db-wal", "archive.db-shm"], 0o600)
    assert modes == {"archive": 0o700, **files}

    (folder / "archive.db").unlink()
    stack.client.register_model(MODEL)
    job = stack.new_client(log_ttl=BRIEF).submit(prompt="a")
    job.stop()
    assert archiver.wait() == 9
    assert "does not exist" in archiver.log
    assert job.result().status == "stopped"


@pytest.mark.parametrize(
    "url", ["hush", "mysql://a:hush@127.0.0.1/b", "postgresql://a:x@hush@127.0.0.1/b", "sqlite://"]
)
def test_a_bad_url_is_refused_without_being_shown(url):
    with pytest.raises(TokenqError, match="malformed") as refused:
        Database(settings := ArchiverSettings(database_url=url))
    assert "hush" not in f"{refused.value} {settings!r}"


def test_it_waits_for_a_database_that_is_not_up_yet(stack):
    url = f"postgresql://a:hush@127.0.0.1:{free_port()}/b?sslpassword=hush"
    archiver = stack.archiver(wait=False, database_url=url)
    archiver.wait_for(lambda: (s := stack.client.archive()) and "cannot" in s.archivers[0].problem)
    assert "hush" not in archiver.log + stack.client.archive().model_dump_json()
    archiver.signal(signal.SIGTERM)
    assert archiver.wait() == 0
