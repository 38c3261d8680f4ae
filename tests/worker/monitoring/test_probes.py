import signal
import socket

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness.processes import free_port
from harness.stack import MODEL
from tokenq import JobFailed
from tokenq_worker.settings import WorkerSettings

pytestmark = pytest.mark.slow


def start(stack, *flags, **settings):
    port = free_port()
    worker = stack.worker(*flags, probe_port=port, **settings)
    worker.http = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, verify=False)
    return worker


def probe(worker):
    """The phase and the statuses of /livez and /readyz."""
    try:
        live, ready = worker.http.get("/livez"), worker.http.get("/readyz")
    except httpx.ConnectError:
        return None
    return ready.text.strip(), live.status_code, ready.status_code


def scrape(http, **headers):
    """By name and label values, the labels in alphabetical order."""
    text = http.get("/metrics", headers=headers).raise_for_status().text
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_a_loading_worker_is_live_and_shows_every_queue(stack):
    worker = start(stack, "--load", "600", wait=False, metrics_token="sesame")
    assert worker.wait_for(lambda: probe(worker)) == ("loading", 200, 503)
    stack.client.register_model("scaled-to-zero")
    stack.client.submit_many([{"prompt": "a", "model": "scaled-to-zero", "priority": "batch"}] * 3)

    assert worker.http.get("/metrics").status_code == 401
    assert worker.http.get("/metrics", headers={"Authorization": "Bearer x"}).status_code == 401
    metrics = scrape(worker.http, Authorization="Bearer sesame")
    assert metrics["tokenq_queue_depth", "scaled-to-zero", "batch"] == 3
    assert metrics["tokenq_queue_oldest_age_seconds", "scaled-to-zero", "batch"] > 0
    assert metrics["tokenq_queue_depth", MODEL, "batch"] == 0
    assert metrics["tokenq_workers", MODEL, "loading"] == 1
    assert worker.http.get("/").status_code == 404


def test_a_worker_counts_its_work_outlives_redis_and_drains(own_stack, own_redis):
    worker, client = start(own_stack), own_stack.client
    assert probe(worker) == ("ready", 200, 200)
    client.submit(prompt="marker", max_tokens=7, priority="interactive").result()
    with pytest.raises(JobFailed):
        client.submit(prompt="marker !invalid").result()
    metrics = scrape(worker.http)
    assert metrics["tokenq_tokens_total", MODEL] == 7
    assert metrics["tokenq_time_to_first_token_seconds_count", MODEL, "interactive"] == 1
    assert metrics["tokenq_jobs_total", MODEL, "completed"] == 1
    assert metrics["tokenq_jobs_total", MODEL, "failed"] == 1
    assert metrics["tokenq_recoveries_total", MODEL, "lease_expired"] == 0
    assert "marker" not in worker.http.get("/metrics").text

    own_redis.kill()
    assert scrape(worker.http)["tokenq_redis_up",] == 0
    assert probe(worker) == ("ready", 200, 200)
    own_redis.start()

    next(client.submit(prompt="long", max_tokens=100_000).stream())
    worker.signal(signal.SIGTERM)
    worker.wait_for(lambda: probe(worker) == ("draining", 200, 503))


def test_a_stuck_event_loop_is_hung(stack, tmp_path):
    engine = "tests.worker.monitoring.blocking_engine:load"
    worker = start(stack, engine=engine, lease=1, hang_timeout=0.5)
    stack.client.submit(prompt=f"block:{tmp_path / 'go'}")
    worker.wait_for(lambda: probe(worker) == ("hung", 503, 503))
    assert scrape(worker.http)["tokenq_worker_phase", MODEL, "hung"] == 1
    (tmp_path / "go").touch()
    worker.wait_for(lambda: probe(worker) == ("ready", 200, 200))


def test_the_archives_lag_and_redis_memory(own_stack, own_redis):
    own_redis.redis.config_set("maxmemory", "1gb")
    worker = start(own_stack)
    metrics = scrape(worker.http)
    assert 0 < metrics["tokenq_redis_memory_bytes",] < 2**30
    assert metrics["tokenq_redis_memory_limit_bytes",] == 2**30
    assert ("tokenq_archive_lag_seconds",) not in metrics

    archiver = own_stack.archiver()
    archiver.signal(signal.SIGTERM)
    archiver.wait()
    own_stack.client.submit(prompt="a").result()
    metrics = scrape(worker.http)
    assert (metrics["tokenq_archivers",], metrics["tokenq_archive_waiting", "store"]) == (0, 1)
    assert metrics["tokenq_archive_lag_seconds",] > 0

    own_stack.archiver()
    worker.wait_for(lambda: scrape(worker.http)["tokenq_archive_stored_total",] == 1)
    metrics = scrape(worker.http)
    assert (metrics["tokenq_archivers",], metrics["tokenq_archive_lag_seconds",]) == (1, 0)


def test_metrics_need_a_token_on_an_address_not_known_to_be_loopback(stack):
    worker = start(stack, probe_host="127.1")  # the socket reads this as 127.0.0.1
    assert probe(worker) == ("ready", 200, 200)
    refusal = worker.http.get("/metrics")
    assert refusal.status_code == 403
    assert "TOKENQ_METRICS_TOKEN" in refusal.text


def test_a_port_in_use_is_one_line(stack):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        worker = stack.worker(wait=False, probe_port=taken.getsockname()[1])
        assert worker.wait() != 0
    [line] = [line for line in worker.log.splitlines() if '"error"' in line]
    assert "already in use" in line
    assert "--probe-port" in line
    assert "Traceback" not in worker.log


@pytest.mark.parametrize(
    ("host", "private"),
    [("127.0.0.1", True), ("::1", True), ("localhost", True), ("0.0.0.0", False), ("", False)],
)
def test_only_loopback_serves_metrics_without_a_token(host, private):
    assert WorkerSettings(probe_host=host).probes_on_loopback is private


def test_vllms_own_metrics_are_served(real_stack):
    real_stack.client.submit(prompt="Hello", max_tokens=2).result()
    page = httpx.get(f"http://127.0.0.1:{real_stack.probe_port}/metrics", trust_env=False).text
    names = {family.name for family in text_string_to_metric_families(page)}
    assert {"vllm:kv_cache_usage_perc", "tokenq_time_to_first_token_seconds"} <= names
