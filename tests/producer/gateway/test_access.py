"""Keys, tokens, origins and the size of bodies."""

import json
import re

import jwt
import pytest

from harness.gateway import data_of
from harness.processes import wait_until
from tokenq.gateway.tenants import Tenant
from tokenq_schemas.tenants import MAX_JOB_ID
from tokenq_worker.engines.fake import expected_text

APP = "https://app.example.com"
READS = ("GET ", "GET /events")
WRITES = ("POST /stop", "POST /cancel", "POST /token", "DELETE ")


@pytest.fixture(scope="module")
def ann(keyed):
    return keyed.client("ann-key")


@pytest.fixture(scope="module")
def bob(keyed):
    return keyed.client("bob-key")


def submit(client, **fields):
    return client.post("/v1/jobs", json={"prompt": "hello"} | fields).json()["job_id"]


def statuses(client, job_id, routes, **options):
    return {
        client.request(method, f"/v1/jobs/{job_id}{path}", **options).status_code
        for method, path in (route.split(" ") for route in routes)
    }


@pytest.mark.parametrize("key", [None, "wrong", "ann-key,bob-key"])
def test_every_route_but_health_needs_a_key(keyed, key):
    client = keyed.client(key)
    for path, operations in client.get("/openapi.json").json()["paths"].items():
        for method in operations:
            status = client.request(method, re.sub("{.+}", "a", path)).status_code
            assert status == (200 if path == "/health" else 401), path


def test_a_key_cannot_reach_the_jobs_of_another_or_of_a_native_client(ann, bob, fleet):
    native, annes = fleet.client.submit(prompt="a", model="idle"), submit(ann, model="idle")
    inner = Tenant.of("ann-key").inner_id(annes)
    for job_id in (native.id, annes, inner):
        assert statuses(bob, job_id, READS + WRITES) == {404}
    assert native.status() == ann.get(f"/v1/jobs/{inner}").json()["status"] == "queued"
    native.delete()
    assert ann.delete(f"/v1/jobs/{annes}").status_code == 204


@pytest.mark.parametrize("name", ["job_id", "idempotency_key"])
def test_names_do_not_collide(ann, bob, fleet, name):
    native = fleet.client.submit(prompt="native", model="scripted", **{name: "same"})
    ids = {
        client: submit(client, prompt=str(id(client)), **{name: "same"}) for client in (ann, bob)
    }
    for client, job_id in ids.items():
        assert submit(client, prompt=str(id(client)), **{name: "same"}) == job_id
        result = client.get(f"/v1/jobs/{job_id}?wait=30").json()
        assert result["choices"][0]["text"] == expected_text(id(client))
        events = data_of(client.get(f"/v1/jobs/{job_id}/events"))
        assert {result["job_id"], *(event["job_id"] for event in events)} == {job_id}
    assert native.result().text == expected_text("native")


def test_the_longest_job_id(ann):
    assert submit(ann, job_id="a" * MAX_JOB_ID) == "a" * MAX_JOB_ID
    response = ann.post("/v1/jobs", json={"prompt": "a", "job_id": "a" * (MAX_JOB_ID + 1)})
    assert response.json()["error"]["param"] == "job_id"


def test_keys_share_no_prefix_cache(ann, bob, fleet, redis_server):
    def salt(client, key, **fields):
        job = fleet.client.job(Tenant.of(key).inner_id(submit(client, model="idle", **fields)))
        stored = json.loads(redis_server.redis.hget(f"{fleet.prefix}:job:{job.id}", "request"))
        job.delete()
        return stored["cache_salt"]

    annes = salt(ann, "ann-key")
    assert annes == salt(ann, "ann-key")
    others = [salt(bob, "bob-key"), salt(bob, "bob-key", cache_salt=annes)]
    assert len({annes, salt(ann, "ann-key", cache_salt="x"), *others}) == 4


def test_a_token_reads_one_job_and_nothing_else(keyed, ann, bob):
    mine, other, browser = submit(ann, job_id="shown"), submit(ann), keyed.http
    submit(bob, job_id="shown", prompt="bob's")
    token = ann.post(f"/v1/jobs/{mine}/token").json()["token"]
    assert statuses(browser, mine, READS, params={"token": token}) == {200}
    assert statuses(browser, other, READS, params={"token": token}) == {401}
    assert statuses(browser, mine, WRITES, params={"token": token}) == {401}
    assert statuses(keyed.client(token), mine, READS + WRITES) == {401}

    claims, bobs = {"sub": "shown", "exp": 2**40}, {"kid": Tenant.of("bob-key").namespace}
    for wrong in (
        "nonsense",
        jwt.encode(claims, Tenant.of("ann-key").secret, headers=bobs),
        jwt.encode(claims, None, "none", bobs),
        jwt.encode(claims, bytes(32), headers={"kid": ""}),
    ):
        assert statuses(browser, mine, READS, params={"token": wrong}) == {401}


def test_a_token_expires(keyed, ann):
    job = f"/v1/jobs/{submit(ann)}"
    token = ann.post(f"{job}/token?ttl=1").json()["token"]
    wait_until(lambda: "token_expired" in keyed.http.get(job, params={"token": token}).text)


def test_cors_is_closed_but_for_the_origins_named(ann):
    def allowed(origin):
        preflight = {"origin": origin, "access-control-request-method": "POST"}
        answers = (
            ann.options("/v1/jobs", headers=preflight),
            ann.get(f"/v1/jobs/{submit(ann)}/events", headers={"origin": origin}),
            ann.get("/v1/jobs/none", headers={"origin": origin}),
        )
        return {answer.headers.get("access-control-allow-origin") for answer in answers}

    assert allowed(APP) == {APP}
    assert allowed("https://other.example.com") == {None}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": APP}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"host": "rebound.example.com", "origin": "http://rebound.example.com"}, 403),
        ({"host": "127.0.0.1.example.com"}, 403),
        ({"host": "[::1"}, 403),
        ({"host": "localhost:9000", "origin": "http://localhost:9000"}, 202),
        ({"host": "[::1]:9000"}, 202),
    ],
)
def test_a_foreign_page_cannot_drive_a_gateway_with_no_keys(http, headers, status):
    response = http.post("/v1/jobs", json={"prompt": "a"}, headers=headers)
    assert response.status_code == status
    assert "access-control-allow-origin" not in response.headers


@pytest.mark.parametrize("chunked", [False, True])
def test_a_large_body_is_refused_before_it_is_parsed(ann, chunked):
    body = b"not JSON" * 20_000
    response = ann.post(
        "/v1/completions",
        content=iter([body]) if chunked else body,
        headers={"content-type": "application/json"},
    )
    assert (response.status_code, "100000 bytes" in response.text) == (413, True)
