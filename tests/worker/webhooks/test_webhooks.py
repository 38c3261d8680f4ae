import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from harness.gateway import Gateway
from harness.processes import free_port, wait_until
from harness.stack import MODEL, Stack
from tokenq import JobFailed
from tokenq_schemas.errors import describe
from tokenq_worker.settings import WorkerSettings
from tokenq_worker.webhooks.sender import retry_delay

slow = pytest.mark.slow


def start(stack, receiver, paths, *flags, **settings):
    hooks = {name: receiver.url + path for name, path in paths.items()}
    hooks["down"] = f"http://user:hush@127.0.0.1:{free_port()}/hush?token=hush"
    settings = {"lease": 1, "webhooks": hooks, "webhook_secret": receiver.secret} | settings
    return stack.worker(*flags, **settings)


@pytest.fixture(scope="module")
def hooked(redis_server, receiver, tmp_path_factory):
    paths = {"app": "/app", "slow": "/slow", "endless": "/endless"}
    with (
        Stack(redis_server.url, tmp_path_factory.mktemp("hooked")) as stack,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name in ("http_proxy", "all_proxy"):  # nothing listens there
            patch.setenv(name, f"http://127.0.0.1:{free_port()}")
        patch.setenv("no_proxy", "")
        stack.shared_worker = start(stack, receiver, paths, log_level="debug")
        patch.undo()
        yield stack


@pytest.fixture
def settled(redis_server):
    def wait(stack, endpoint):
        queue = f"{stack.prefix}:outbox:webhook"
        wait_until(lambda: not redis_server.redis.exists(queue, f"{queue}:{endpoint}@{MODEL}"))

    return wait


@slow
def test_each_ending_is_announced_once_and_signed(hooked, receiver, settled):
    submit = hooked.client.submit
    done = submit(prompt="marker", webhook="app", metadata={"user": "é"})
    failed = submit(prompt="a !invalid", webhook="app")
    cancelled = submit(prompt="a", max_tokens=100_000, webhook="app")
    cancelled.cancel()
    for job, status in ((done, "completed"), (failed, "failed"), (cancelled, "cancelled")):
        receiver.wait_for(job)
        settled(hooked, "app")
        [seen] = receiver.about(job)
        assert seen.payload["type"] == f"job.{status}"
        assert seen.payload["data"] == job.info().model_dump(mode="json")
    assert "marker" not in str(receiver.requests)


@slow
def test_a_redirect_is_retried_not_followed_and_410_is_final(hooked, receiver, settled):
    receiver.statuses |= {"redirected": [307], "gone": [410]}
    redirected, gone = (
        hooked.client.submit(prompt="a", webhook="app", job_id=name)
        for name in ("redirected", "gone")
    )
    first, second = receiver.wait_for(redirected, 2)
    assert first == second
    assert second.path == "/app"
    settled(hooked, "app")
    assert len(receiver.about(gone)) == 1


@slow
def test_a_job_that_is_gone_is_still_announced(hooked, receiver):
    receiver.statuses["deleted"] = [503]
    job = hooked.client.submit(prompt="a", webhook="app", job_id="deleted", metadata={"a": 1})
    receiver.wait_for(job)
    job.delete()
    first, second = receiver.wait_for(job, 2)
    assert second == first
    assert second.payload["data"]["metadata"] == {"a": 1}


@slow
@pytest.mark.parametrize("how", ["deleted", "deleted while running", "expired", "store: false"])
def test_a_job_that_goes_at_once_is_announced_and_leaves_nothing(
    hooked, receiver, redis_server, how
):
    client = hooked.new_client(result_ttl=0.001) if how == "expired" else hooked.client
    http = Gateway(hooked).http if how == "store: false" else None
    status, jobs = "cancelled" if how == "deleted while running" else "completed", []
    for n in range(10):
        request = {"prompt": "a", "webhook": "app", "metadata": {"n": str(n)}}
        request["max_tokens"] = 10**5 if status == "cancelled" else 1
        if http:
            answer = http.post("/v1/completions", json=request | {"store": False})
            jobs.append(client.job(answer.raise_for_status().headers["x-job-id"]))
            continue
        jobs.append(job := client.submit(request))
        if how == "deleted":
            job.result()
        if how != "expired":
            job.delete()
    for n, job in enumerate(jobs):
        data = receiver.wait_for(job)[0].payload["data"]
        assert (data["status"], data["metadata"]) == (status, {"n": str(n)})
        wait_until(lambda job=job: not redis_server.redis.keys(f"*{job.id}*"))


@slow
def test_a_webhook_that_an_older_client_left_unsorted_is_sent(hooked, receiver, redis_server):
    job = hooked.client.submit(prompt="a")
    job.result()
    redis_server.redis.hset(f"{hooked.prefix}:job:{job.id}", "webhook", "app")
    redis_server.redis.zadd(f"{hooked.prefix}:outbox:webhook", {job.id: 1})
    assert receiver.wait_for(job)[0].payload["data"] == job.info().model_dump(mode="json")


@slow
def test_bad_endpoints_hold_up_nothing_and_urls_stay_out_of_logs(hooked, receiver, settled):
    client, worker = hooked.client, hooked.shared_worker
    stuck = client.submit_many([{"prompt": "a", "webhook": "slow"}] * 40)
    list(client.results(stuck))
    wait_until(lambda: sum(seen.path == "/slow" for seen in receiver.requests) >= 16)
    for name in ("app", "endless"):
        receiver.wait_for(client.submit(prompt="a", webhook=name))
        settled(hooked, name)
    client.submit(prompt="a", webhook="down")
    worker.wait_for(lambda: worker.log.count("ConnectError") >= 2)  # longer than a lease
    assert "hush" not in worker.log

    receiver.release.set()
    settled(hooked, "slow")
    receiver.release.clear()
    assert [len(receiver.about(job)) for job in stuck] == [1] * 40


@slow
def test_an_unknown_endpoint_fails_the_job_and_leaves_no_lasting_key(hooked, redis_server):
    with pytest.raises(JobFailed, match="no endpoint named typo"):
        hooked.client.submit(prompt="a", webhook="typo").result()
    wait_until(lambda: redis_server.redis.ttl(f"{hooked.prefix}:outbox:webhook:typo@{MODEL}") > 0)


@slow
def test_a_delivery_outlives_its_worker_and_stays_with_its_model(stack, receiver, settled):
    start(stack, receiver, {"app": "/other"}, "--load", "600", model="other", wait=False)
    doomed = start(stack, receiver, {"app": "/slow"})
    job = stack.client.submit(prompt="a", model=MODEL, webhook="app")
    receiver.wait_for(job)
    doomed.kill()

    # With a long tick, only the delivery on the way out can announce the last job.
    heir = start(stack, receiver, {"app": "/app"}, lease=10)
    first, second = receiver.wait_for(job, 2)
    assert (first.path, second.path, first.id) == ("/slow", "/app", second.id)
    last = stack.client.submit(prompt="a", model=MODEL, max_tokens=100, webhook="app")
    next(last.stream())
    heir.signal(signal.SIGTERM)
    assert heir.wait() == 0
    assert [seen.path for seen in receiver.about(last)] == ["/app"]


@slow
def test_a_silent_endpoint_is_tried_again(stack, receiver):
    worker = start(stack, receiver, {"app": "/slow"}, webhook_timeout=0.2)
    receiver.wait_for(stack.client.submit(prompt="a", webhook="app"), 2)
    assert "TimeoutError" in worker.log


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"webhooks": {"app": "https://app.example/hush"}}, "need TOKENQ_WEBHOOK_SECRET"),
        ({"webhook_secret": "hush"}, "webhook_secret: is not 24 or more bytes"),
        ({"webhook_secret": "whsec_hush!" * 9}, "webhook_secret: is not 24 or more bytes"),
        ({"webhooks": {"app": "app.example/hush"}}, "webhooks.app: Input should be a valid URL"),
    ],
)
def test_bad_settings_are_refused_without_quoting_them(settings, complaint):
    with pytest.raises(ValidationError) as refusal:
        WorkerSettings(**settings)
    assert complaint in describe(refusal.value)
    assert "hush" not in str(refusal.value)


@given(st.floats(-60, 1e6), st.text(max_size=8) | st.integers(0, 10**400).map(str))
def test_retries_back_off_within_bounds(age, retry_after):
    delay = retry_delay(age, retry_after)
    assert min(max(age * 0.75, 1), 3600) <= delay <= 3600
    if retry_after.isdecimal():
        assert delay >= min(int(retry_after), 3600)
