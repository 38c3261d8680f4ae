"""`GET /v1/jobs`, and the other routes on a fleet that has an archive."""

import signal

import pytest

from harness.gateway import Gateway
from harness.processes import wait_until
from harness.stack import MODEL, Stack
from tokenq.gateway.tenants import Tenant

ANN = Tenant.of("ann-key")


@pytest.fixture(scope="module")
def archived(redis_server, tmp_path_factory):
    """Ann's jobs 0 to 3 are in the archive alone, and 4 waits. Bob and an app have one each."""
    with Stack(redis_server.url, tmp_path_factory.mktemp("archived")) as stack:
        stack.only_worker = stack.worker(wait=False)
        stack.archiver()
        stack.client.register_model("idle")
        keyed = Gateway(stack, api_keys="ann-key,bob-key", log_ttl=0.05)
        stack.ann, stack.bob = keyed.client("ann-key"), keyed.client("bob-key")
        stack.keyless = keyed.http
        stack.only_worker.wait_for_phase("ready")
        for number, prompt in enumerate(["a", "!fail:1", "a", "a"]):
            submit(stack.ann, job_id=str(number), prompt=prompt)
        submit(stack.bob, job_id="0")
        wait_until(lambda: not redis_server.redis.keys(f"{stack.prefix}:job:*"))
        submit(stack.ann, job_id="4", model="idle")
        stack.client.submit(prompt="a", job_id="native", model="idle")
        yield stack


def submit(http, **fields):
    answer = http.post("/v1/jobs", json={"prompt": "a", "model": MODEL} | fields)
    return answer.raise_for_status().json()["job_id"]


def page(http, **query):
    body = http.get("/v1/jobs", params=query).raise_for_status().json()
    return [job["job_id"] for job in body["jobs"]], body["cursor"]


def test_a_key_sees_only_its_own(archived):
    assert page(archived.ann) == page(archived.ann, tenant=ANN.name) == (list("43210"), None)
    assert page(archived.bob) == (["0"], None)
    assert page(archived.bob, tenant=ANN.name) == ([], None)
    _, cursor = page(archived.ann, limit=1)
    assert page(archived.bob, cursor=cursor) == (["0"], None)


def test_a_token_lists_nothing(archived):
    token = archived.ann.post("/v1/jobs/4/token").json()["token"]
    for options in (
        {"params": {"token": token}},
        {"headers": {"authorization": f"Bearer {token}"}},
    ):
        assert archived.keyless.get("/v1/jobs", **options).status_code == 401


def test_with_no_keys_all_are_listed_under_their_own_ids(archived):
    http = Gateway(archived).http
    assert len(page(http)[0]) == 7
    assert page(http, model="idle") == (["native", ANN.inner_id("4")], None)
    assert page(http, tenant=ANN.name)[0] == [ANN.inner_id(number) for number in "43210"]


def test_filters_and_pages(archived):
    ann = archived.ann
    assert page(ann, status="failed")[0] == ["1"]
    assert page(ann, model="idle")[0] == ["4"]
    created = [ann.get(f"/v1/jobs/{number}").json()["created_at"] for number in (1, 3)]
    assert page(ann, since=created[0], until=created[1])[0] == ["2", "1"]
    first, cursor = page(ann, limit=3)
    assert (first, page(ann, limit=3, cursor=cursor)) == (list("432"), (list("10"), None))


def test_a_job_tells_its_story_in_a_list_and_alone(archived):
    [listed] = archived.ann.get("/v1/jobs?status=failed").json()["jobs"]
    [run] = listed["runs"]
    assert (run["worker"], run["moved"]) == (archived.only_worker.name, None)
    assert archived.ann.get("/v1/jobs/1").json()["runs"] == [run]


@pytest.mark.parametrize(
    "query", ["status=done", "limit=0", "limit=1001", "cursor=x", "since=nan", "state=failed"]
)
def test_a_bad_parameter_is_named(archived, query):
    answer = archived.ann.get(f"/v1/jobs?{query}")
    assert (answer.status_code, answer.json()["error"]["param"]) == (400, query.split("=")[0])


def test_with_no_archive_only_live_jobs_are_listed(keyed):
    ann = keyed.client("ann-key")
    job_id = submit(ann, model="idle")
    assert page(ann, status="queued")[0][0] == job_id
    answer = ann.get("/v1/jobs")
    assert (answer.status_code, answer.json()["error"]["code"]) == (503, "archive_unavailable")
    ann.delete(f"/v1/jobs/{job_id}")


@pytest.mark.slow
def test_invented_ids_leave_nothing_in_redis_and_need_no_archiver(stack, redis_server):
    worker, archiver = stack.worker(wait=False), stack.archiver()
    ann = Gateway(stack, api_keys="ann-key", log_ttl=0.05, call_patience=0).client("ann-key")
    worker.wait_for_phase("ready")
    job_id = submit(ann)
    wait_until(lambda: not redis_server.redis.keys(f"{stack.prefix}:*{job_id}*"))
    assert not redis_server.redis.exists(f"{stack.prefix}:archive:names")

    archiver.signal(signal.SIGTERM)
    archiver.wait()
    assert ann.get("/health").status_code == 200
    assert ann.post("/v1/completions", json={"prompt": "a", "model": MODEL}).status_code == 200
    error = ann.get(f"/v1/jobs/{job_id}").json()["error"]
    assert (error["code"], ANN.name in error["message"]) == ("archive_unavailable", False)
