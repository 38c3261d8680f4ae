"""Tenants and usage outlast Redis, and erasing reaches both places."""

import signal
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from harness.gateway import Gateway
from harness.played import PlayedFleet
from harness.processes import wait_until
from harness.stack import MODEL
from tests.support.usage import counted, summed
from tokenq import ArchiveUnavailable, BudgetSpent, JobNotFound, NotAllowed
from tokenq.gateway.tenants import Tenant
from tokenq_schemas.requests import GenerationRequest
from tokenq_schemas.tenants import own
from tokenq_store.redis import archive, archiving
from tokenq_store.redis.usage import Entry

pytestmark = pytest.mark.slow
ANN = "ann-tenant"
HUNDRED = {"prompt": "a" * 39, "max_tokens": 90, "tenant": ANN}


def traces(fleet, *words):
    """The keys of Redis that hold one of the words, and the tables."""
    redis = fleet.redis
    read = {"hash": redis.hgetall, "string": redis.get, "stream": redis.xrange}
    read |= {"zset": lambda k: redis.zrange(k, 0, -1), "list": lambda k: redis.lrange(k, 0, -1)}
    held = {key: f"{key} {read.get(redis.type(key), str)(key)}" for key in redis.scan_iter()}
    held |= {name: str(fleet.sql(f"SELECT * FROM {name}")) for name in ("jobs", "tenants", "usage")}
    held["bytes"] = fleet.stored_bytes().decode("latin-1")
    return [place for place, text in held.items() if any(word in text for word in words)]


def test_tenants_usage_and_budgets_survive_wipes(fleet):
    client, results = fleet.client, []
    key = client.add_tenant(ANN, weight=3, tokens_per_month=300)  # before the first archiver
    worker, gateway = fleet.worker(wait=False), Gateway(fleet, call_patience=0)
    archiver = fleet.archiver()
    gone = client.add_tenant("gone")
    client.remove_tenant("gone")
    worker.wait_for_phase("ready")
    before = client.tenants()
    for _ in range(3):
        results.append(client.submit(HUNDRED).result())
        assert counted(client) == summed(results)
        fleet.caught_up()
        fleet.wipe()
        assert client.tenants() == before
        assert counted(client) == summed(results)
    with pytest.raises(BudgetSpent):
        client.submit(HUNDRED)
    assert fleet.redis.hget(f"tokenq:tenant:{ANN}", "weight") == "3"

    def statuses():
        return [gateway.client(one).get("/v1/models").status_code for one in (key, gone, None)]

    archiver.kill()
    fleet.wipe()
    wait_until(lambda: statuses() == [503, 503, 401])
    for refused in (fleet.hasty.usage, fleet.hasty.tenants, lambda: fleet.hasty.add_tenant(ANN)):
        with pytest.raises(ArchiveUnavailable):
            refused()
    fleet.archiver()
    wait_until(lambda: statuses() == [200, 401, 401])
    assert fleet.redis.exists("tokenq:tenants:keyed")


def status(gateway, key):
    return gateway.client(key).get("/v1/models").status_code


def test_a_gateway_that_is_back_before_the_archiver_revives_no_configured_key(fleet):
    client, name = fleet.client, Tenant.of("old").name
    archiver, gateway = fleet.archiver(), Gateway(fleet, api_keys="old")
    wait_until(client.tenants)
    gateway.kill()  # so that only the database knows
    new = client.rotate_key(name)
    before = client.set_tenant(name, max_queued=5)
    archiver.kill()
    fleet.wipe()
    gateway = Gateway(fleet, api_keys="old kept", **fleet.database)
    assert (status(gateway, "old"), status(gateway, "kept")) == (401, 200)
    fleet.archiver()
    wait_until(lambda: before in client.tenants())
    wait_until(lambda: status(gateway, new) == 200)
    assert status(gateway, "old") == 401


def test_a_key_stays_ended_that_the_database_never_heard_of_ending(fleet):
    client, archiver = fleet.client, fleet.archiver()
    ended, kept = client.add_tenant(ANN), client.add_tenant("bob")
    gateway = Gateway(fleet)
    archiver.kill()
    wait_until(lambda: not fleet.redis.pubsub_channels("tokenq:*archiver*"))
    with fleet.server.losing_writes():
        fleet.redis.delete("tokenq:archive:archivers")  # or it would be waited for
        client.revoke_keys(ANN)
        wait_until(lambda: list(fleet.folder.glob("ended-keys-*")))
    assert (status(gateway, ended), status(gateway, kept)) == (401, 200)

    newcomer = Gateway(fleet, data_dir=fleet.folder / "elsewhere", call_patience=0)
    assert (status(newcomer, ended), status(newcomer, kept)) == (503, 503)
    fleet.archiver()
    wait_until(lambda: status(newcomer, kept) == 200)
    assert status(newcomer, ended) == 401


def test_no_job_escapes_its_limits_while_a_wiped_redis_lacks_its_tenant(fleet):
    client = fleet.client
    client.add_tenant(ANN, key=False, max_queued=1, tokens_per_day=250)
    archiver = fleet.archiver()

    def spend():
        client.submit(HUNDRED)
        with closing(PlayedFleet(client, MODEL)) as played:
            played.drain({"index": 0, "text": "a", "token_ids": [1] * 100})

    spend()
    assert client.usage()
    archiver.kill()
    archive_id = fleet.redis.hget("tokenq:archive", "id")
    wait_until(lambda: not fleet.redis.pubsub_channels("tokenq:*archiver*"))
    fleet.wipe()
    spend()  # nobody is left who could tell Redis of the archive, but this counts
    client.run(archive.remind(archive_id))  # as a worker or a gateway does
    with pytest.raises(ArchiveUnavailable, match="tenants"):
        fleet.hasty.submit(HUNDRED)
    fleet.hasty.submit(HUNDRED, tenant=None)
    fleet.archiver(wait=False)
    with pytest.raises(BudgetSpent):
        fleet.new_client(call_patience=60).submit(HUNDRED)


def test_a_redis_that_lost_its_last_writes_counts_nothing_twice_and_revives_no_key(fleet):
    client = fleet.client
    archiver = fleet.archiver()
    for name in (ANN, "gone"):
        client.add_tenant(name)
    client.add_tenant("back")
    client.remove_tenant("back")
    job = client.submit(HUNDRED)
    with fleet.server.losing_writes():
        job.stop()
        client.revoke_keys(ANN)
        client.remove_tenant("gone")
        fleet.caught_up()
        archiver.kill()
    assert len(client.tenants()) == 2
    job.stop()
    client.set_tenant(ANN, weight=2)  # on a record that has the key again
    client.add_tenant("back", key=False)
    fleet.archiver()
    expected = [(ANN, []), ("back", [])]
    wait_until(lambda: [(one.name, one.keys) for one in client.tenants()] == expected)
    assert [row.jobs for row in client.usage()] == [1]


def test_usage_and_budgets_are_exact_after_redis_lost_its_last_writes(fleet):
    client, results = fleet.new_client(), []
    client.add_tenant(ANN, tokens_per_day=10**6)
    archiver = fleet.archiver()

    def complete(count, tokens):
        jobs = client.submit_many([HUNDRED] * count)
        with closing(PlayedFleet(client, MODEL)) as played:
            played.drain({"index": 0, "text": "a", "token_ids": [1] * tokens})
        results.extend(client.results(jobs))
        return jobs

    complete(3, tokens=1)
    assert counted(client) == summed(results)
    archiver.kill()
    complete(2, tokens=2)  # Redis will not know that these were copied
    ends_twice = client.submit(HUNDRED)
    with fleet.server.losing_writes():
        deleted, *_ = complete(3, tokens=4)  # nor of these at all
        deleted.delete()
        archiver = fleet.archiver()
        assert counted(client) == summed([*results, ends_twice.result()])
        archiver.kill()
    complete(3, tokens=8)
    results.append(ends_twice.result())
    fleet.archiver()
    assert counted(client) == summed(results)

    client.set_tenant(ANN, tokens_per_day=sum(one.usage.total_tokens for one in results) + 1)
    client.submit(HUNDRED).cancel()
    client.set_tenant(ANN, tokens_per_day=sum(one.usage.total_tokens for one in results))
    with pytest.raises(BudgetSpent):
        client.submit(HUNDRED)


def test_a_job_is_counted_in_the_transaction_that_archives_it(fleet):
    fleet.archiver().kill()
    with closing(PlayedFleet(fleet.client, MODEL)) as played:
        fleet.client.submit_many([HUNDRED] * 1500)
        played.drain({"index": 0, "text": "a", "token_ids": [1]})
        archive_id = played.store.run(archive.identity())
        turn = wait_until(lambda: played.store.run(archiving.take(archive_id, "turn")))
    stamps = {Entry.of(*row).stamp for row in turn.usage}
    assert len(turn.jobs) == archiving.AT_ONCE < len(stamps) < 1500
    assert stamps >= {int(job.fields["created"]) for job in turn.jobs}


def test_entries_are_forgotten_after_a_week_and_their_sums_stay(fleet):
    fleet.archiver()
    for _ in range(2):
        fleet.ended()
    before = fleet.client.usage()
    [(first,)] = fleet.sql("SELECT min(stamp) FROM usage_entries")
    fleet.sql(f"UPDATE usage_entries SET stored = stored - 8 WHERE stamp = {first}")
    wait_until(lambda: len(fleet.sql("SELECT * FROM usage_entries")) == 1)
    assert fleet.client.usage() == before


def test_past_days_leave_redis_and_are_read_in_pages(fleet):
    today = datetime.now(UTC).date()
    day = int(datetime.now(UTC).timestamp()) // 86400 - 5
    fleet.ended()
    entries = {f"t{n} {day} {MODEL}": f"{n} 0 5 1 2 0 3" for n in range(4500)}
    fleet.redis.hset(f"tokenq:usage:{day}", mapping=entries)
    fleet.redis.zadd("tokenq:usage:days", {day: day})
    before = fleet.client.usage()
    assert (len(before), before[0].day) == (4501, today - timedelta(5))
    fleet.archiver()
    wait_until(lambda: not fleet.redis.exists(f"tokenq:usage:{day}"))
    assert fleet.client.usage() == before
    assert fleet.client.usage(tenant="t0", until=today) == before[:1]


@pytest.mark.parametrize("archiver_is", ["up", "down", "frozen"])
def test_erasing_leaves_nothing_and_spares_others(fleet, archiver_is):
    client = fleet.new_client(call_patience=0)  # whose logs outlast their records
    private = HUNDRED | {"prompt": "private", "metadata": {"m": "private"}}
    client.add_tenant(ANN, tokens_per_day=10**9)
    archiver = fleet.archiver()
    jobs = [fleet.ended(client, **private, idempotency_key="private", job_id="private")]
    jobs += client.submit_many([private] * 600)
    for job in jobs:
        job.stop()
    kept = fleet.ended(tenant="bob")
    fleet.caught_up()
    fleet.redis.delete(*(f"tokenq:job:{job.id}" for job in jobs[1:]))  # as a minute later
    hooked = fleet.ended(client, **private, webhook="app")
    hooked.delete()
    jobs += client.submit_many([private] * 700)
    worker = fleet.worker()
    jobs.append(client.submit(private, max_tokens=10**6))
    next(jobs[-1].stream_text())
    if archiver_is == "down":
        archiver.kill()
    elif archiver_is == "frozen":  # wherever it is in copying those 700
        archiver.signal(signal.SIGSTOP)

    assert client.erase_tenant(ANN) == (archiver_is == "up")
    if archiver_is == "down":
        fleet.archiver()
    archiver.signal(signal.SIGCONT)
    for job in (jobs[0], jobs[1], jobs[-1]):
        with pytest.raises(JobNotFound):
            next(fleet.client.job(job.id).stream())
    assert [info.job_id for info in fleet.client.jobs()] == [kept.id]
    assert [row.tenant for row in fleet.client.usage()] == ["bob"]
    fleet.caught_up()
    wait_until(lambda: worker.report().jobs == 0)
    wait_until(lambda: not traces(fleet, "private", jobs[1].id, hooked.id))
    client.submit(prompt="a", max_tokens=1).result()  # by when it has reported on the job it lost
    assert not traces(fleet, ANN)
    with pytest.raises(NotAllowed, match="removed"):
        client.submit(own(GenerationRequest(prompt="on its way"), ANN))
    assert fleet.ended(**HUNDRED, job_id="private").info().tenant == ANN
    assert [row.jobs for row in fleet.client.usage(tenant=ANN)] == [1]
