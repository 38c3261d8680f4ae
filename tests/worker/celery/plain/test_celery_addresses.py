"""Results and callbacks reach a Redis behind TLS or Sentinels."""

import json
import subprocess

import pytest
from celery import Celery

from harness.processes import free_port, wait_until
from harness.redis_server import RedisServer, SentinelGroup
from harness.stack import MODEL, Stack
from tokenq_worker.engines.fake import expected_text

pytestmark = pytest.mark.slow


def check_round_trip(url, server, folder):
    """The worker uses `url`, and the app the same server's plain port."""
    with Stack(url, folder) as stack, Celery(broker=server.url, set_as_current=False) as app:
        queue, callback = f"{stack.prefix}:queue:{MODEL}", app.signature("callback")
        task = app.send_task("tokenq.run", args=["a"], queue=queue, link=callback)
        worker = stack.worker()
        stored = worker.wait_for(lambda: server.redis.get(f"celery-task-meta-{task.id}"))
        assert json.loads(stored)["result"]["choices"][0]["text"] == expected_text("a")
        sent = wait_until(lambda: server.redis.rpop("celery"))
        assert json.loads(sent)["headers"]["parent_id"] == task.id


def test_tls(tmp_path):
    pem, port = tmp_path / "both.pem", free_port()
    make = "openssl req -x509 -newkey rsa -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    files = [part for kind in ("cert", "key", "ca-cert") for part in (f"--tls-{kind}-file", pem)]
    with RedisServer(tmp_path / "redis", "--tls-port", port, *files) as server:
        url = f"rediss://127.0.0.1:{port}/0?ssl_certfile={pem}&ssl_ca_certs={pem}"
        check_round_trip(url, server, tmp_path)


def test_sentinel(tmp_path):
    with SentinelGroup(tmp_path, down_after=30) as group:
        check_round_trip(group.url, group.master, tmp_path)
