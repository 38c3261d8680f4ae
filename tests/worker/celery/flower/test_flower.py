"""Flower as a person sees it, in a real browser, and through its API."""

import signal
import socket

import httpx
import psutil
import pytest
from playwright.sync_api import expect

from harness.processes import free_port, wait_until
from harness.redis_server import RedisServer, SentinelGroup
from harness.stack import MODEL, Stack
from tests.support.command import run_program
from tests.support.flower import Flower, in_browser
from tokenq_worker.celery.flower.main import FlowerSettings

pytestmark = pytest.mark.slow

MARKER = "private-marker"
REDIS_PASSWORD = "redis-secret"
IDLE = "<i>idle</i>"
"""A model with no worker."""
LONG = 10**5


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Its own Redis, as Celery's events have no prefix."""
    folder = tmp_path_factory.mktemp("flower")
    server = RedisServer(folder, "--requirepass", REDIS_PASSWORD)
    try:
        with Stack(server.url.replace("//", f"//:{REDIS_PASSWORD}@"), folder) as stack:
            stack.client.register_model(IDLE)
            stack.earlier = stack.client.submit(model=IDLE, prompt=MARKER)
            stack.earlier.cancel()
            stack.shared_worker = stack.worker("--step", "0.01", wait=False)
            stack.flower = Flower(stack)
            stack.flower.wait_for(stack.flower.workers, timeout=60)
            yield stack
    finally:
        server.kill()


def running(stack, model=MODEL, **fields):
    job = stack.client.submit(model=model, prompt=MARKER, max_tokens=LONG, **fields)
    next(job.stream_text())
    return job


def test_every_job_shows_with_its_true_state_and_no_text(fleet):
    flower, submit = fleet.flower, fleet.client.submit
    leaving = fleet.worker(model="leaving", grace=0)
    jobs = {
        ("RETRY", None): running(fleet, "leaving"),
        ("PENDING", None): submit(model=IDLE, prompt=MARKER, priority="interactive"),
        ("STARTED", None): (terminated := running(fleet, metadata={"note": MARKER})),
        ("SUCCESS", "completed"): submit(model=MODEL, prompt=MARKER),
        ("SUCCESS", "stopped"): (stopped := running(fleet)),
        ("REVOKED", "cancelled"): (cancelled := running(fleet)),
        ("REVOKED", "expired"): submit(model=MODEL, prompt=MARKER, max_tokens=LONG, timeout=1),
        ("FAILURE", "failed"): submit(model=MODEL, prompt=f"{MARKER} !fail:3"),
    }
    unstarted = submit(model=IDLE, prompt=MARKER)
    late = submit(model=IDLE, prompt=MARKER, queue_timeout=0.1)
    submit(model=IDLE, prompt=MARKER, priority="batch")
    for end in (stopped.stop, cancelled.cancel, unstarted.cancel):
        end()
    leaving.signal(signal.SIGTERM)
    leaving.wait()
    expected = [
        *jobs.items(),
        (("REVOKED", "cancelled"), unstarted),
        (("REVOKED", "expired"), late),
    ]

    for (state, result), job in expected:
        flower.wait_for_state(job, state)
        task, times = flower.tasks()[job.id], job.info().timings
        ran = None if None in (times.queue, times.total) else times.total - times.queue
        assert (task["result"], task["runtime"]) == (result, pytest.approx(ran, abs=1e-3))
    assert not flower.tasks()[unstarted.id].get("worker")

    def visit(page):
        page.goto("/tasks")
        for (state, result), job in expected:
            row = page.locator("tr", has=page.locator(f'a[href="/task/{job.id}"]'))
            expect(row).to_contain_text(state)
            expect(row).to_contain_text(result or "")
        expect(page.locator("tbody")).to_contain_text(IDLE)
        assert MARKER not in page.content()

        page.goto("/broker")
        rows = [row.split()[:2] for row in page.locator("#queue-table tbody tr").all_inner_texts()]
        lengths = {name.removeprefix(f"{fleet.prefix}:queue:"): count for name, count in rows}
        assert lengths == {IDLE: "2", "leaving": "1", MODEL: "0"}
        queues = flower.ask("/api/queues/length").json()["active_queues"]
        assert [queue["messages"] for queue in queues] == [2, 1, 0]

        page.goto("/workers")
        expect(page.locator("tbody tr").first).to_contain_text(fleet.shared_worker.name)
        assert set(flower.workers()) <= {fleet.shared_worker.name, leaving.name}
        assert not flower.workers().get(leaving.name)

        # A link straight to the job, in a browser that has seen no other page.
        page = page.context.browser.new_page(http_credentials=flower.credentials)
        page.goto(f"{flower.url}/task/{terminated.id}")
        page.get_by_role("button", name="Terminate").click()
        wait_until(lambda: terminated.status() == "cancelled")
        wait_until(lambda: fleet.shared_worker.report().jobs == 0)
        wait_until(lambda: fleet.shared_worker.report().tokens_per_second == 0)

    answers = ["/api/workers", "/api/tasks", "/metrics"]
    answers += ["/broker", "/workers", "/api/queues/length", "/api/task/types"]
    answers += [f"{path}/{job.id}" for path in ("/task", "/api/task/info") for _, job in expected]
    for path in answers:
        text = flower.ask(path).raise_for_status().text
        assert (MARKER in text, REDIS_PASSWORD in text) == (False, False), path
    in_browser(flower, visit)
    flower.wait_for_state(terminated, "REVOKED")
    assert flower.log.count("\n") == 1


def test_a_workers_page_shows_its_jobs_and_no_secret(fleet):
    job = running(fleet)
    try:
        path = f"/worker/{fleet.shared_worker.name}"
        wait_until(lambda: job.id in fleet.flower.ask(path).text, 15, "the worker's answers")
        for text in (fleet.flower.ask(path).text, fleet.flower.ask("/api/workers").text):
            assert (MARKER in text, REDIS_PASSWORD in text) == (False, False)
    finally:
        job.cancel()


def test_a_killed_worker_holds_no_jobs_and_a_draining_one_says_so(fleet):
    flower, flags = fleet.flower, {"model": "moving", "lease": 1}
    killed = fleet.worker("--step", "0.1", **flags)
    jobs = [running(fleet, "moving") for _ in range(3)]
    heir = fleet.worker("--step", "0.1", **flags)

    def active():
        listed = flower.ask("/workers?json=1").json()["data"]
        counts = {worker["hostname"]: worker["active"] for worker in listed}
        return counts.get(killed.name), counts.get(heir.name)

    wait_until(lambda: active()[0] == 3)
    killed.kill()
    wait_until(lambda: active() == (0, 3))
    assert "with 3 jobs" in flower.ask("/workers").text
    assert ">offline<" in flower.ask(f"/worker/{killed.name}").text
    assert flower.ask(f"/api/worker/shutdown/{killed.name}", "POST").status_code == 409

    flower.ask(f"/api/worker/shutdown/{heir.name}", "POST").raise_for_status()
    page = flower.ask(f"/worker/{heir.name}").text
    assert ">draining<" in page
    assert all(job.id in page for job in jobs)
    assert active() == (0, 3)
    heir.kill()


def test_what_cannot_work_is_gone_from_the_api(fleet):
    paths = [f"worker/{what}" for what in ("pool/grow", "pool/restart", "queue/cancel-consumer")]
    for path in [*paths, "task/timeout", "task/rate-limit", "task/apply"]:
        answer = fleet.flower.ask(f"/api/{path}/{fleet.shared_worker.name}", "POST")
        assert (answer.status_code, "does not apply" in answer.text) == (404, True)


def test_the_address_of_a_kubernetes_service_is_not_taken_for_its_port(monkeypatch):
    monkeypatch.setenv("TOKENQ_FLOWER_PORT", "tcp://10.0.0.7:80")
    assert FlowerSettings().flower_port == 5555


def test_a_job_from_before_its_start_is_found_by_id(fleet):
    task = fleet.flower.ask(f"/api/task/info/{fleet.earlier.id}").json()
    assert (task["state"], task["result"]) == ("REVOKED", "cancelled")
    assert fleet.flower.ask("/task/unknown").status_code == 404


def test_an_id_that_is_used_again_starts_afresh(fleet):
    job = fleet.client.submit(model=MODEL, prompt="a", job_id="again")
    fleet.flower.wait_for_state(job, "SUCCESS")
    job.delete()
    fleet.client.submit(model=IDLE, prompt="a", job_id="again")
    fleet.flower.wait_for_state(job, "PENDING")
    job.cancel()


def test_it_is_on_loopback_and_all_but_the_health_check_needs_the_password(fleet):
    flower = fleet.flower
    sockets = psutil.Process(flower.pid).net_connections()
    assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} == {"127.0.0.1"}
    paths = ["/", "/api/charts", "/workers", "/worker/w", "/api/workers", "/tasks/datatable"]
    paths += ["/tasks", "/broker", "/metrics", "/api/tasks", "/api/queues/length"]
    paths += [f"/task/{fleet.earlier.id}", f"/api/task/info/{fleet.earlier.id}"]
    with httpx.Client(base_url=flower.url, auth=("tokenq", "wrong")) as stranger:
        assert {stranger.get(path).status_code for path in paths} == {401}
        for path in ("/api/task/revoke/x", f"/api/model/pause/{MODEL}", "/api/worker/shutdown/w"):
            assert stranger.post(path).status_code == 401
        assert stranger.get("/healthcheck").status_code == 200


def test_with_no_worker_a_small_history_and_a_redis_restart(own_stack, own_redis):
    flower = Flower(own_stack, "--max-jobs", 3, flower_password="given-secret")
    client = own_stack.client
    client.register_model("m")

    def submit_until_seen():
        flower.wait_for(lambda: (job := client.submit(prompt="a")) and job.id in flower.tasks())

    submit_until_seen()
    *_, missed, revoked = client.submit_many([{"prompt": "a"}] * 10)
    flower.wait_for_state(revoked, "PENDING")
    assert len(flower.tasks()) == 3
    flower.ask(f"/api/task/revoke/{revoked.id}", "POST").raise_for_status()
    assert revoked.status() == "cancelled"

    flower.signal(signal.SIGSTOP)
    own_redis.kill()
    own_redis.start()
    missed.cancel()
    flower.signal(signal.SIGCONT)
    flower.wait_for_state(missed, "REVOKED")
    submit_until_seen()
    flower.signal(signal.SIGTERM)
    assert flower.wait() == 0
    assert "given-secret" not in flower.log


def test_the_password_of_the_sentinels_is_shown_nowhere(tmp_path):
    with SentinelGroup(tmp_path, down_after=30) as group:
        for sentinel in group.sentinels:
            sentinel.redis.acl_setuser("default", enabled=True, passwords=[f"+{REDIS_PASSWORD}"])
        with Stack(f"{group.url}?sentinel_password={REDIS_PASSWORD}", tmp_path) as stack:
            worker, flower = stack.worker(wait=False), Flower(stack)
            flower.wait_for(lambda: "conf" in flower.ask("/api/workers").text, 60)
            for path in ("/api/workers", "/", "/workers", f"/worker/{worker.name}", "/broker"):
                assert REDIS_PASSWORD not in flower.ask(path).raise_for_status().text


def test_refusals_are_one_line(stack):
    # Redis is down, so nothing would listen even if the guard failed.
    down = f"redis://127.0.0.1:{free_port()}/0"
    ran = run_program(stack, "flower", "--host", "0.0.0.0", redis_url=down)
    ran.refused(2, "TOKENQ_FLOWER_PASSWORD")
    run_program(stack, "flower", redis_url=down).refused(5, "does not answer")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        run_program(stack, "flower", "--port", taken.getsockname()[1]).refused(1, "--port")
