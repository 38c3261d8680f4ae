"""Behind nginx with its default buffering, and a read timeout below the wait in the queue."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from harness.gateway import Gateway
from harness.processes import Process, free_port

READ_TIMEOUT = 1.5
CONFIG = """
daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    server {{
        listen 127.0.0.1:{port};
        location / {{ proxy_pass {upstream}; proxy_read_timeout {timeout:.0f}ms; }}
    }}
}}
"""


@pytest.fixture
def proxied(stack):
    gateway, port = Gateway(stack, keep_alive=READ_TIMEOUT * 3 / 5), free_port()
    (folder := stack.folder / "nginx").mkdir()
    (config := folder / "nginx.conf").write_text(
        CONFIG.format(folder=folder, port=port, upstream=gateway.url, timeout=READ_TIMEOUT * 1000)
    )
    program = shutil.which("nginx") or "/usr/sbin/nginx"
    nginx = stack.own(Process([program, "-e", "stderr", "-c", config], folder / "log"))
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as http:

        def answers():
            with suppress(httpx.TransportError):
                return http.get("/health")

        nginx.wait_for(answers)
        yield http


@pytest.mark.slow
def test_streams_stay_up_in_the_queue_and_tokens_come_one_by_one(stack, proxied):
    stack.client.register_model("scripted")
    body = {"prompt": "!hang:2"}  # it never ends, so a buffer would hold its tokens for ever
    job = proxied.post("/v1/jobs", json=body).headers["location"]
    began = time.monotonic()
    with (
        proxied.stream("GET", f"{job}/events") as events,
        proxied.stream("POST", "/v1/completions", json=body | {"stream": True}) as chunks,
        ThreadPoolExecutor() as threads,
    ):
        streams = [events.iter_lines(), chunks.iter_lines()]
        while time.monotonic() - began < 2 * READ_TIMEOUT:
            assert all(": keep-alive" in lines for lines in streams)
        stack.worker("--step", "0.2", wait=False)
        assert all(threads.map(first_token, streams))


def first_token(lines):
    return next(json.loads(line[6:]) for line in lines if '"text":' in line)
