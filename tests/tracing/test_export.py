"""Turning export on and off, and collectors that fail."""

import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.collector import Collector
from harness.gateway import Gateway
from harness.stack import MODEL
from tests.support.traces import CHAT, submit
from tokenq_schemas import tracing


def test_off_it_imports_nothing_and_stores_nothing(stack, redis_server):
    stack.client.register_model(MODEL)
    program = """if True:
        import sys
        import redis.asyncio  # which looks for OpenTelemetry's metrics
        before = set(sys.modules)
        import tokenq, tokenq.gateway.server, tokenq_worker.monitoring.traces
        print(tokenq.Client().submit(prompt="a").id)
        assert not [name for name in set(sys.modules) - before if "opentelemetry" in name]
    """
    job_id = subprocess.check_output([sys.executable, "-c", program], env=stack.env(), text=True)
    record = f"{stack.prefix}:job:{job_id.strip()}"
    assert redis_server.redis.hexists(record, "state")
    assert not redis_server.redis.hexists(record, "trace")
    stack.client.job(job_id.strip()).cancel()
    assert not redis_server.redis.exists(f"{stack.prefix}:traces")


def test_stories_that_nobody_takes_are_bounded(stack, redis_server, parent):
    stack.client.register_model(MODEL)
    redis, key = redis_server.redis, f"{stack.prefix}:traces"
    redis.rpush(key, *["{}"] * 10_000)
    submit(stack, parent, prompt="a").cancel()
    assert redis.llen(key) == 10_000
    assert 0 < redis.ttl(key) <= 3600


def test_programs_that_stop_send_their_last_spans(stack, parent):
    collector = stack.own(Collector())
    env = collector.env | {"OTEL_BSP_SCHEDULE_DELAY": "600000"}
    worker, gateway = stack.worker(environment=env, wait=False), Gateway(stack, environment=env)
    worker.wait_for_phase("ready")
    gateway.http.post("/v1/chat/completions", json=CHAT, headers=parent.headers)
    worker.stop(30)
    gateway.stop(30)
    assert len(collector.spans) == 6


def test_a_silent_collector_holds_up_no_job_and_no_exit(stack, parent):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        worker = stack.worker(environment=env | {"OTEL_EXPORTER_OTLP_TIMEOUT": "600"}, lease=1)
        submit(stack, parent, prompt="a").result(30)
        silent.settimeout(30)
        with silent.accept()[0]:
            submit(stack, parent, prompt="b").result(30)
            worker.signal(signal.SIGTERM)
            assert worker.wait(30) == 0


def test_grpc_is_spoken_when_asked_for(monkeypatch):
    import grpc

    received = []
    export = grpc.unary_unary_rpc_method_handler(lambda body, _: received.append(body) or b"")
    service = "opentelemetry.proto.collector.trace.v1.TraceService"
    handler = grpc.method_handlers_generic_handler(service, {"Export": export})
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    provider = tracing.provider_from_environment("the-service")
    provider.get_tracer("test").start_span("a").end()
    provider.shutdown()
    server.stop(0).wait()
    assert b"the-service" in received[0]


@pytest.mark.parametrize(
    ("name", "value", "warning"),
    [
        ("OTEL_SDK_DISABLED", "TRUE", None),
        ("OTEL_TRACES_EXPORTER", "none", None),
        ("OTEL_TRACES_EXPORTER", "zipkim", "no exporter zipkim"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json", "must be http/protobuf or grpc"),
    ],
)
def test_variables_that_leave_it_off(monkeypatch, caplog, name, value, warning):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1")
    monkeypatch.setenv(name, value)
    assert tracing.provider_from_environment("any") is None
    assert warning in caplog.text if warning else not caplog.text
