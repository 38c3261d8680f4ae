"""Many streams, and readers that stall or vanish. TEST_STREAMS sets how many."""

import os
import resource
import socket
from contextlib import ExitStack

import psutil
import pytest

from harness.gateway import Gateway, data_of
from harness.processes import wait_until

pytestmark = pytest.mark.slow
STREAMS = int(os.environ.get("TEST_STREAMS", 500))


def open_stream(gateway, job_id):
    connection = socket.create_connection(("127.0.0.1", gateway.port), timeout=60)
    connection.sendall(f"GET /v1/jobs/{job_id}/events HTTP/1.1\r\nhost: localhost\r\n\r\n".encode())
    return connection


def read_until(connection, marker):
    seen = b""
    while marker not in seen:
        piece = connection.recv(65536)
        assert piece, seen
        seen += piece


def test_open_streams_share_a_few_redis_connections(own_stack, own_redis):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, STREAMS + 4096), most))
    own_stack.client.register_model("scripted")
    jobs = own_stack.client.submit_many([{"prompt": "a", "max_tokens": 2}] * STREAMS)
    gateway = Gateway(own_stack)
    process = psutil.Process(gateway.pid)

    def subscribed():
        return len(own_redis.redis.pubsub_channels(f"{own_stack.prefix}:events:*"))

    def to_redis():
        return sum(c.raddr[1:] == (own_redis.port,) for c in process.net_connections())

    for job in jobs:  # readers that vanish at any point of their request must leave nothing behind
        open_stream(gateway, job.id).close()
    with ExitStack() as held:
        readers = [held.enter_context(open_stream(gateway, job.id)) for job in jobs]
        for reader in readers:
            read_until(reader, b"200 OK")
        wait_until(lambda: subscribed() == STREAMS)
        assert 0 < to_redis() <= 20
        own_stack.worker()
        for reader in readers:
            read_until(reader, b'"status":"completed"')
        assert to_redis() <= 20
    wait_until(lambda: not subscribed())
    assert "Traceback" not in gateway.log


def test_a_stalled_reader_costs_bounded_memory_and_misses_nothing(stack):
    stack.worker()
    gateway = Gateway(stack)
    process, tokens = psutil.Process(gateway.pid), 8000  # over 10 MB of events for each reader
    job = stack.client.submit(prompt="a", n=8, max_tokens=tokens // 8, logprobs=20)
    before = process.memory_info().rss
    with ExitStack() as held:
        for _ in range(7):
            held.enter_context(open_stream(gateway, job.id))
        reader = held.enter_context(gateway.http.stream("GET", f"/v1/jobs/{job.id}/events"))
        wait_until(lambda: job.status().ended, 120)
        grown = process.memory_info().rss - before
        events = list(data_of(reader))
    assert sum(len(event.get("token_ids", ())) for event in events) == tokens
    assert grown < 8 * 4e6, grown
    job.delete()
