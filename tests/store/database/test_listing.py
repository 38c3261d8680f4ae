from datetime import UTC, datetime
from itertools import product

import pytest
from pydantic import ValidationError

from harness.processes import wait_until
from harness.stack import MODEL
from tests.store.database.conftest import Fleet
from tokenq import ArchiveUnavailable, State
from tokenq_schemas.ids import new_job_id, tenant_of
from tokenq_store.redis.jobs import end

pytestmark = pytest.mark.slow

TENANT = "key0123456789abcdef"


@pytest.fixture(scope="module")
def mixed(backend, tmp_path_factory):
    """Jobs that are archived, waiting and running, interleaved; and their infos, newest first."""
    with Fleet(tmp_path_factory.mktemp("mixed"), backend) as fleet:
        worker = fleet.worker("--step=0.2", wait=False)
        fleet.archiver()
        worker.wait_for_phase("ready")
        fleet.client.register_model("idle")
        jobs, endings = [], ["stop", "cancel", None] * 2
        for ending, model, owner in product(endings, [MODEL, "idle"], ["", f"{TENANT}."]):
            request = {"prompt": "a", "max_tokens": 10**5, "model": model}
            jobs.append(job := fleet.client.submit(request, job_id=new_job_id(owner)))
            if model == MODEL:
                wait_until(lambda job=job: job.status() == "running")
            if ending:
                getattr(job, ending)()
        fleet.caught_up()
        yield fleet, [job.info() for job in reversed(jobs)]


def ids(infos):
    return [info.job_id for info in infos]


def pages(client, **filters):
    page = client.jobs_page(**filters)
    return [page.jobs, *(pages(client, **filters | {"cursor": page.cursor}) if page.cursor else [])]


def test_each_mix_of_filters_gives_its_jobs_newest_first(mixed, connect):
    fleet, everything = mixed
    client = connect(fleet)
    statuses = [None, "queued", "running", "stopped", "failed"]
    for status, model, tenant in product(statuses, [None, "idle", "no\0such"], [None, TENANT]):
        expected = [
            (info.job_id, info.status)
            for info in everything
            if status in (None, info.status)
            and model in (None, info.model)
            and tenant in (None, tenant_of(info.job_id))
        ]
        listed = client.jobs(status=status, model=model, tenant=tenant)
        assert [(info.job_id, info.status) for info in listed] == expected


@pytest.mark.parametrize("limit", [1, 5, 24])
def test_pages_join_up(mixed, limit):
    fleet, everything = mixed
    expected = [ids(everything)[start : start + limit] for start in range(0, 24, limit)]
    assert [ids(page) for page in pages(fleet.client, limit=limit)] == expected


def test_since_is_inclusive_and_until_is_not(mixed):
    fleet, everything = mixed
    since = datetime.fromtimestamp(everything[17].created_at, UTC)
    listed = fleet.client.jobs(since=since, until=everything[4].created_at)
    assert ids(listed) == ids(everything[5:18])


@pytest.mark.parametrize(
    "filters", [{"status": "done"}, {"limit": 0}, {"cursor": "x"}, {"since": float("nan")}]
)
def test_a_bad_filter_is_refused(stack, filters):
    with pytest.raises(ValidationError):
        stack.client.jobs_page(**filters)


def test_no_job_is_missed_or_repeated_while_jobs_move_and_go(fleet):
    fleet.archiver()
    bulky = {"prompt": "a", "metadata": {"m": "m" * 4000}}  # so that pages are cut short
    jobs = fleet.client.submit_many([bulky] * 1200)
    everything = [job.id for job in reversed(jobs)]
    for start in range(0, 1200, 400):
        fleet.client.run(end(everything[start : start + 400], State.STOPPED))
        assert [
            info.job_id for page in pages(fleet.client, limit=1000) for info in page
        ] == everything
    jobs[-1].delete()
    assert ids(fleet.client.jobs()) == everything[1:]


def test_a_filter_reaches_past_a_long_queue(stack):
    stack.client.register_model(MODEL)
    mine = stack.client.submit(prompt="a", job_id=f"{TENANT}.mine")
    stack.client.submit_many([{"prompt": "a"}] * 2500)
    assert ids(stack.client.jobs(status="queued", tenant=TENANT)) == [mine.id]


def test_ended_jobs_need_an_archiver(stack):
    stack.client.register_model(MODEL)
    with pytest.raises(ArchiveUnavailable, match="needs an archiver: start one"):
        stack.client.jobs_page()
