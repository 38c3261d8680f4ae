"""Registered tenants over HTTP. Their keys close a fleet's gateways, so they have their own."""

import json
from dataclasses import replace
from secrets import token_hex

import openai
import pytest

from harness.gateway import Gateway
from harness.processes import wait_until
from harness.stack import MODEL, Stack
from tokenq import NotAllowed
from tokenq.gateway.tenants import Tenant
from tokenq_store.redis.archived import digest_of

pytestmark = pytest.mark.slow
IDLE = {"prompt": "a", "model": "idle"}
KEYS = "old-key kept-key gone-key leaked-None leaked-configured"


@pytest.fixture(scope="module")
def fleet(redis_server, tmp_path_factory):
    with Stack(redis_server.url, tmp_path_factory.mktemp("tenants")) as stack:
        worker = stack.worker(wait=False)
        stack.client.register_model("idle")
        settings = {"model": MODEL, "max_queued": 5, "api_keys": KEYS}
        stack.gateways = [Gateway(stack, **settings) for _ in range(2)]
        worker.wait_for_phase("ready")
        yield stack
        assert not any("Traceback" in one.log or "tq-" in one.log for one in stack.gateways)


@pytest.fixture
def name():
    return f"team.{token_hex(4)}"


def statuses(fleet, key, job_id="none", **params):
    path = f"/v1/jobs/{job_id}"
    return {one.client(key).get(path, params=params).status_code for one in fleet.gateways}


def post(fleet, key, path="", **body):
    return fleet.gateways[0].client(key).post(f"/v1/jobs{path}", json=body)


@pytest.mark.parametrize("configured", [False, True])
def test_a_rotation_keeps_jobs_idempotency_keys_and_tokens(fleet, name, configured):
    old = "old-key" if configured else fleet.client.add_tenant(name)
    name = Tenant.of(old).name if configured else name
    job = post(fleet, old, **IDLE, idempotency_key="k").json()
    job_id, token = job["job_id"], post(fleet, old, f"/{job['job_id']}/token").json()["token"]
    assert job["tenant"] == name

    second = fleet.client.rotate_key(name, overlap=3600)
    assert statuses(fleet, old, job_id) == statuses(fleet, second, job_id) == {200}
    third = fleet.client.rotate_key(name)
    assert statuses(fleet, old, job_id) == statuses(fleet, second, job_id) == {401}
    assert post(fleet, third, **IDLE, idempotency_key="k").json()["job_id"] == job_id
    assert statuses(fleet, None, job_id, token=token) == {200}


def test_an_overlap_ends(fleet, name):
    old = fleet.client.add_tenant(name)
    fleet.client.rotate_key(name, overlap=0.5)
    wait_until(lambda: statuses(fleet, old) == {401})


def test_a_revoked_key_and_its_tokens_stop_on_every_gateway(fleet, name):
    keys = [fleet.client.add_tenant(name), fleet.client.rotate_key(name, overlap=None)]
    job_id = post(fleet, keys[0], **IDLE).json()["job_id"]
    tokens = [post(fleet, key, f"/{job_id}/token").json()["token"] for key in keys]

    def access():
        by_key = [statuses(fleet, key, job_id) for key in keys]
        assert by_key == [statuses(fleet, None, job_id, token=token) for token in tokens]
        return by_key

    assert access() == [{200}, {200}]
    fleet.client.revoke_keys(name, keys[0].split("-")[1])
    assert access() == [{401}, {200}]
    fleet.client.revoke_keys(name)
    assert access() == [{401}, {401}]
    assert statuses(fleet, fleet.client.rotate_key(name), job_id) == {200}


@pytest.mark.parametrize("which", [None, "configured"])
def test_a_key_that_was_rotated_away_can_be_revoked_and_then_signs_nothing(fleet, which):
    old = Tenant.of(key := f"leaked-{which}")
    job_id = post(fleet, key, **IDLE).json()["job_id"]
    token = post(fleet, key, f"/{job_id}/token").json()["token"]
    fleet.client.rotate_key(old.name)
    fleet.client.revoke_keys(old.name, which)
    new = fleet.client.rotate_key(old.name)
    made = [replace(old, key_id=id_).token(job_id, 60)[0] for id_ in ("other", new.split("-")[1])]
    assert [statuses(fleet, None, job_id, token=one) for one in (token, *made)] == [{401}] * 3
    token = post(fleet, new, f"/{job_id}/token").json()["token"]
    assert statuses(fleet, None, job_id, token=token) == {200}


def test_a_configured_key_is_a_tenant_and_can_be_removed(fleet):
    name = Tenant.of("gone-key").name
    wait_until(lambda: name in [tenant.name for tenant in fleet.client.tenants()])
    fleet.client.set_tenant(name, max_queued=1)
    job_id = post(fleet, "gone-key", **IDLE, idempotency_key="k").json()["job_id"]
    assert post(fleet, "gone-key", **IDLE).status_code == 429
    fleet.client.remove_tenant(name)
    assert statuses(fleet, "gone-key") == {401}
    assert name not in [tenant.name for tenant in fleet.client.tenants()]
    with pytest.raises(NotAllowed, match="removed"):  # as the next row of its batch would be
        fleet.client.submit(IDLE, tenant=name, job_id=f"{name}.row")
    again = fleet.client.add_tenant(name)
    assert post(fleet, again, **IDLE, idempotency_key="k").json()["job_id"] == job_id


def test_a_job_that_was_stored_without_a_tenant_is_still_its_keys(fleet, redis_server):
    tenant, body = Tenant.of("kept-key"), IDLE | {"idempotency_key": "k"}
    job_id = post(fleet, "kept-key", **body).json()["job_id"]
    record = f"{fleet.prefix}:job:{tenant.inner_id(job_id)}"
    stored = redis_server.redis.hgetall(record)
    assert json.loads(stored["request"]).keys() == {"model", "cache_salt", "prompt"}
    assert stored["key"] == tenant._private("k")
    redis_server.redis.delete(f"{fleet.prefix}:line:normal:idle\n{tenant.name}\n")
    redis_server.redis.hincrby(f"{fleet.prefix}:depths:normal:idle", "#all", -1)
    redis_server.redis.hdel(record, "tenant", "pool")
    assert post(fleet, "kept-key", **body).json()["job_id"] == job_id
    assert len(list(fleet.client.jobs(tenant=tenant.name, status="queued"))) == 1
    assert post(fleet, "kept-key", f"/{job_id}/cancel").json()["tenant"] == tenant.name
    assert [row.jobs for row in fleet.client.usage(tenant=tenant.name)] == [1]


def test_the_key_decides_the_tenant(fleet, name):
    ann, bob = fleet.client.add_tenant(name), fleet.client.add_tenant(f"{name}.bob")
    assert post(fleet, ann, **IDLE, tenant=name).status_code == 202
    assert post(fleet, bob, **IDLE, tenant=name).status_code == 403
    with pytest.raises(openai.PermissionDeniedError, match="the key decides"):
        fleet.gateways[0].openai(bob).completions.create(**IDLE, extra_body={"tenant": name})
    for key in (ann, bob):
        assert post(
            fleet, key, **IDLE | {"prompt": key}, job_id="same", idempotency_key="same"
        ).is_success


def test_a_key_has_its_tenants_native_jobs_and_retries(fleet, name):
    key, other = fleet.client.add_tenant(name), fleet.client.add_tenant(f"{name}.other")
    native = fleet.client.submit(IDLE, tenant=name)
    assert (statuses(fleet, key, native.id), statuses(fleet, other, native.id)) == ({200}, {404})
    listed = fleet.gateways[0].client(key).get("/v1/jobs?status=queued").json()["jobs"]
    assert [job["job_id"] for job in listed] == [native.id]
    post(fleet, key, prompt="!invalid")
    [failed] = wait_until(lambda: [one for one in fleet.client.failed() if one.tenant == name])
    retried = fleet.client.job(failed.job_id).retry()
    assert (retried.info().tenant, statuses(fleet, key, retried.id)) == (name, {200})


def test_only_the_key_that_fills_max_queued_is_refused(fleet, name):
    ann, bob = fleet.client.add_tenant(name), fleet.client.add_tenant(f"{name}.bob")
    assert [post(fleet, ann, **IDLE).status_code for _ in range(6)] == [202] * 5 + [429]
    assert post(fleet, bob, **IDLE).status_code == 202


def test_refusals_name_the_limit_and_when_to_retry(fleet, name):
    key = fleet.client.add_tenant(name, models=[MODEL], max_priority="normal", tokens_per_day=10)
    api = fleet.gateways[0].openai(key)
    assert [model.id for model in api.models.list()] == [MODEL]

    def refusal(**body):
        answer = post(fleet, key, **{"prompt": "a"} | body)
        error = answer.json()["error"]
        return answer.status_code, error["code"], error["param"], "retry-after" in answer.headers

    assert refusal(model="idle") == (403, "not_allowed", "models", False)
    assert refusal(priority="interactive") == (403, "not_allowed", "max_priority", False)
    api.completions.create(model=MODEL, prompt="a", max_tokens=10)
    assert refusal() == (429, "insufficient_quota", "tokens_per_day", True)
    fleet.client.set_tenant(name, tokens_per_day=None, tokens_per_minute=1)
    api.completions.create(model=MODEL, prompt="a", max_tokens=10)
    assert refusal() == (429, "limit_reached", "tokens_per_minute", True)


def test_redis_has_no_key(fleet, name, redis_server):
    secret = fleet.client.add_tenant(name).split("-")[2]
    names = redis_server.redis.scan_iter(f"{fleet.prefix}:*tenant*", _type="hash")
    stored = str([redis_server.redis.hgetall(one) for one in names])
    assert (digest_of(name) in stored, secret in stored) == (True, False)


def test_a_gateway_closes_with_the_first_key_and_never_opens_again(own_stack, own_redis):
    def models(gateway, key=None, **headers):
        return gateway.client(key).get("/v1/models", headers=headers).status_code

    client, gateway = own_stack.client, Gateway(own_stack, call_patience=0)
    client.add_tenant("native", key=False)
    assert (models(gateway), models(gateway, host="example.com")) == (200, 403)
    key = client.add_tenant("ann")
    assert (models(gateway), models(gateway, key, host="example.com")) == (401, 200)
    client.remove_tenant("ann")
    later = Gateway(own_stack, data_dir=own_stack.folder / "elsewhere")
    assert {models(gateway), models(gateway, key), models(later)} == {401}
    assert models(Gateway(own_stack, require_keys=False)) == 200
    own_redis.redis.flushall()
    assert {models(gateway), models(later), models(Gateway(own_stack))} == {401}
    own_redis.kill()
    assert (models(gateway), models(gateway, "tq-unknown")) == (401, 503)
    assert models(Gateway(own_stack, data_dir=own_stack.folder / "new")) == 503


def test_with_no_archive_a_wipe_revives_no_configured_key(own_stack, own_redis):
    keys, client = ["revoked", "rotated", "removed", "kept"], own_stack.client
    revoked, rotated, removed, _ = (Tenant.of(key).name for key in keys)
    gateway = Gateway(own_stack, api_keys=keys)
    wait_until(lambda: len(client.tenants()) == 4)
    client.revoke_keys(revoked)
    client.remove_tenant(removed)
    client.rotate_key(rotated)
    [file] = wait_until(lambda: list(own_stack.folder.glob("ended-keys-*")))
    wait_until(lambda: file.read_text().count("\n") == 3)  # with no request to tell it

    def statuses(gateway):
        return [gateway.client(key).get("/v1/models").status_code for key in keys]

    own_redis.redis.flushall()
    assert statuses(gateway) == [401, 401, 401, 200]
    gateway.kill()
    own_redis.redis.flushall()
    assert statuses(Gateway(own_stack, api_keys=keys)) == [401, 401, 401, 200]
