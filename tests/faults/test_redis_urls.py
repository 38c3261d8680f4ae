"""Each kind of URL, for both clients, the worker and Celery's remote control."""

import re
import socket
import subprocess
import sys
import tempfile
from urllib.parse import quote

import httpx
import pytest

from harness.images import about
from harness.processes import ROOT, Process, free_port, wait_until
from harness.redis_server import RedisServer, SentinelGroup
from harness.stack import MODEL, Stack
from tests.support.outages import LiveReader, answers_ping, both_clients, complaints
from tokenq import Client
from tokenq_schemas.errors import RedisUnavailable
from tokenq_store.redis.address import Address

PASSWORD = "p@ss/w:rd;#%+"


def check_flower(stack, worker):
    port = free_port()
    argv = [sys.executable, "-m", "tokenq_worker.celery.flower.main", "--port", port]
    flower = stack.own(Process(argv, stack.folder / "flower.log", stack.env(flower_password="pw")))
    flower.wait_for(lambda: "Flower is at" in flower.log, 60)
    url = f"http://127.0.0.1:{port}"
    with httpx.Client(base_url=url, auth=("tokenq", "pw"), trust_env=False, timeout=30) as http:
        flower.wait_for(lambda: http.get("/api/workers?status=1").json().get(worker.name), 60)
        assert worker.name in http.get("/api/workers?refresh=1").json()
        assert MODEL in http.get("/broker").text


def check_everything_works(url, folder, prefix=None, flower=False):
    with Stack(url, folder, prefix) as stack, both_clients(stack) as clients:
        worker = stack.worker()
        for client in clients:
            LiveReader(client, "hello " * 200, 20).check()
        failing = stack.client.submit(prompt="!fail:1", idempotency_key="once", timeout=600)
        assert next(stack.client.results([failing], timeout=60)).status == "failed"
        assert stack.client.failed()[0].job_id == failing.id
        failing.delete()
        assert answers_ping(url, worker)
        if flower:
            check_flower(stack, worker)
        worker.popen.terminate()
        assert worker.wait(60) == 0
        assert [line["event"] for line in complaints(worker)] == ["job failed"]


@pytest.mark.slow
def test_tls_with_client_certificates(tmp_path):
    key, cert, port = tmp_path / "key.pem", tmp_path / "cert.pem", free_port()
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    names = "-addext", "subjectAltName=IP:127.0.0.1"
    argv = ["openssl", *request.split(), *names, "-keyout", key, "-out", cert]
    subprocess.run(argv, check=True, capture_output=True)
    files = "--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert
    with RedisServer(tmp_path / "redis", "--tls-port", port, *files):
        url = f"rediss://127.0.0.1:{port}/0?ssl_certfile={cert}&ssl_keyfile={key}"
        required = f"{url}&ssl_cert_reqs=CERT_REQUIRED"
        check_everything_works(f"{required}&ssl_ca_certs={cert}", tmp_path, flower=True)
        for checked in (url, required, f"{url}&ssl_cert_reqs=required"):
            with Client(checked) as client, pytest.raises(RedisUnavailable, match="verify failed"):
                client.models()
        with Client(f"{url}&ssl_cert_reqs=CERT_NONE") as client:
            assert client.models() == []


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.slow
@pytest.mark.skipif(not has_ipv6(), reason="this machine has no IPv6 loopback")
def test_sentinels_on_ipv6(tmp_path):
    with SentinelGroup(tmp_path, down_after=30, host="::1") as group:
        check_everything_works(group.url, tmp_path, flower=True)


@pytest.mark.slow
def test_a_unix_socket_with_a_password_and_another_database(tmp_path):
    with (
        tempfile.TemporaryDirectory() as short,  # a socket's path holds about 100 bytes
        RedisServer(tmp_path / "redis", "--unixsocket", f"{short}/redis.sock") as server,
    ):
        server.redis.config_set("requirepass", PASSWORD)
        url = f"unix://:{quote(PASSWORD, safe='')}@{short}/redis.sock?db=3"
        check_everything_works(url, tmp_path)
        assert list(server.redis.info("keyspace")) == ["db3"]


def add_documented_user(server, *changes):
    page = (ROOT / "docs/reliability.md").read_text()
    text = re.search(r"ACL SETUSER tokenq on >PASSWORD ([^`]+)```", page)[1]
    rules = [rule.replace("/0.", "/5.") for rule in text.split()]
    server.redis.execute_command("ACL SETUSER", "tokenq", "on", f">{PASSWORD}", *rules, *changes)
    return f"redis://tokenq:{quote(PASSWORD, safe='')}@127.0.0.1:{server.port}/5"


@pytest.mark.slow
def test_the_documented_acl_on_another_database(own_redis, tmp_path):
    check_everything_works(add_documented_user(own_redis), tmp_path, prefix="tokenq")
    # redis-py tells its version to servers that have the command, and ignores a refusal.
    assert {entry["object"] for entry in own_redis.redis.acl_log()} <= {"client|setinfo"}
    assert list(own_redis.redis.info("keyspace")) == ["db5"]


def test_the_documented_acl_serves_an_archive(own_redis, tmp_path):
    with Stack(add_documented_user(own_redis), tmp_path, "tokenq") as stack:
        stack.worker(wait=False)
        stack.archiver()
        client = stack.new_client(log_ttl=0.001, result_ttl="never")
        wait_until(client.models)
        job = client.submit(prompt="a !invalid", idempotency_key="k")
        wait_until(lambda: client.archive().stored)
        assert [event.type for event in job.stream()][-1] == "done"
        new = job.retry()
        job.delete()
        assert [info.job_id for info in client.jobs()] == [new.id]
    assert {entry["object"] for entry in own_redis.redis.acl_log()} <= {"client|setinfo"}


@pytest.mark.parametrize("change", ["resetpass", "-evalsha", "-hgetall", "resetkeys"])
def test_a_refusal_names_the_acl_and_not_the_password(own_redis, change):
    with (
        Client(add_documented_user(own_redis, change)) as client,
        pytest.raises(RedisUnavailable, match=r"refused this client.*ACL") as refusal,
    ):
        client.models()
    assert "p@ss" not in str(refusal.value)
    assert "p%40ss" not in str(refusal.value)


def test_a_client_needs_only_the_start_of_the_acl(own_redis):
    url = add_documented_user(own_redis, "-info", "-@set", "-psubscribe", "-multi", "-script")
    with Client(url) as client:
        client.register_model("any")
        job = client.submit(messages=about("A" * 2_000_000))  # which goes in pieces
        job.stop()
        assert [event.type for event in job.stream(timeout=60)] == ["done"]


def test_options_that_change_replies_are_overruled(served):
    with Client(served.url + "?protocol=3&health_check_interval=1", prefix=served.prefix) as client:
        LiveReader(client, "hello", 20).check()


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("127.0.0.1:1", "malformed"),
        ("redis://127.0.0.1:1/jobs", "malformed"),
        ("redis://user:1/secret@127.0.0.1:1/0", "malformed"),
        ("redis://:#secret@127.0.0.1:1/0", "malformed"),
        ("redis://:1234#secret@127.0.0.1:1/0", "malformed"),
        ("redis://:?secret@127.0.0.1:1/0", "malformed"),
        ("redis://:1234?secret@127.0.0.1:1/0", "malformed"),
        ("redis://:1234/5?secret=a@127.0.0.1:1/0", "malformed"),
        ("redis://:?password=secret@127.0.0.1:1/0", "malformed"),
        ("redis://:a@secret#b@127.0.0.1:1/0", "malformed"),
        ("redis://127.0.0.1:1/0?password=a#secret", "malformed"),
        ("unix://:12/secret@/nowhere.sock", "malformed"),
        ("sentinel://:1/secret?a@127.0.0.1:1/main", "malformed"),
        ("sentinel://127.0.0.1:1", "malformed"),
        ("sentinel://127.0.0.1:1/main/jobs", "malformed"),
        ("redis://:secret@127.0.0.1:1/0?tls=true", "bad option.*'tls'"),
        ("rediss://127.0.0.1:1/0?ssl_cert_reqs=maybe", "malformed"),
    ],
)
def test_a_bad_url_is_refused_at_once(url, message):
    with pytest.raises(RedisUnavailable, match=message) as refusal:
        Client(url)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("redis://:a@b@127.0.0.1:1/2", {"password": "a@b", "host": "127.0.0.1", "db": 2}),
        ("redis://[::1]:1?password=a@b", {"password": "a@b", "host": "::1", "port": 1}),
        ("unix:///run/redis@main.sock", {"path": "/run/redis@main.sock"}),
        ("sentinels://a,[::1]:1/main?ssl_cert_reqs=CERT_OPTIONAL", {"ssl_cert_reqs": "optional"}),
    ],
)
def test_a_url_that_can_mean_only_one_thing_is_read(url, options):
    assert Address.parse(url).options.items() >= options.items()
