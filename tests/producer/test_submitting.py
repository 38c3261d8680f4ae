"""Submitting and ending jobs with no worker up, through each client."""

import hashlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import ValidationError

import tokenq
from harness.processes import free_port, wait_until
from harness.stack import Stack
from tokenq_schemas import limits


@pytest.fixture
def idle(connect, stack):
    client = connect(stack)
    client.register_model("m")
    return client


def depth(stack, redis_server, priority="normal"):
    """Waiting jobs, checked against the set that autoscalers read."""
    waiting = stack.client.models()[0].queues[priority].depth
    assert redis_server.redis.zcard(f"{stack.prefix}:waiting:{priority}:m") == waiting
    return waiting


def test_a_job_waits_under_its_id(idle, stack, redis_server):
    job = idle.submit(prompt="a", job_id="mine", metadata={"user": [1, "é"]})
    info = idle.job("mine").info()
    assert (job.id, job.status(), depth(stack, redis_server)) == ("mine", "queued", 1)
    assert (info.model, info.attempts, info.metadata) == ("m", 0, {"user": [1, "é"]})


def test_a_request_model_or_dict_takes_overrides(idle):
    request = tokenq.GenerationRequest(prompt="a", priority="batch")
    assert idle.submit(request).info().priority == "batch"
    assert idle.submit(request, priority="interactive").info().priority == "interactive"
    assert idle.submit({"prompt": "a"}).info().priority == "normal"
    assert idle.submit({"max_tokens": 1}, prompt="a").status() == "queued"


@pytest.mark.parametrize("job_id", ["made-up", "no spaces\n", ""])
@pytest.mark.parametrize("verb", ["status", "info", "result", "stop", "cancel", "delete", "stream"])
def test_an_unknown_id_is_not_found(idle, verb, job_id):
    with pytest.raises(tokenq.JobNotFound):
        list(getattr(idle.job(job_id), verb)())


@pytest.mark.parametrize("field", ["idempotency_key", "job_id"])
def test_the_same_key_gives_the_same_job_also_after_its_end(idle, stack, redis_server, field):
    first = idle.submit(prompt="a", **{field: "k"})
    assert idle.submit(prompt="a", **{field: "k"}).id == first.id
    assert depth(stack, redis_server) == 1
    first.stop()
    assert idle.submit(prompt="a", **{field: "k"}).status() == "stopped"
    with pytest.raises(tokenq.JobConflict):
        idle.submit(prompt="b", **{field: "k"})


@pytest.mark.parametrize("field", ["idempotency_key", "job_id"])
@pytest.mark.parametrize("ended", [False, True])
def test_a_key_belongs_to_one_model(idle, connect, stack, field, ended):
    request = {"prompt": "a", field: "k"}
    first = idle.submit(request)
    if ended:
        first.stop()
    idle.register_model("other")
    for model in ("other", "unknown"):
        with pytest.raises(tokenq.JobConflict, match="model"):
            connect(stack, model=model).submit(request)
    assert connect(stack, model="m").submit(request).id == idle.submit(request).id == first.id
    first.stop()
    idle.forget_model("m")
    with pytest.raises(tokenq.JobConflict):  # the only model is another one now
        idle.submit(request)


def test_a_stored_fingerprint_is_the_sha1_of_the_bare_request(connect, stack, redis_server):
    """Records outlive an upgrade, and a repeated submit must still find them."""
    fingerprint = hashlib.sha1(b'{"prompt":"a"}').hexdigest()
    record = {"state": "completed", "model": "m", "base": "m", "fingerprint": fingerprint}
    redis_server.redis.hset(f"{stack.prefix}:job:old", mapping=record)
    assert connect(stack, model="m").submit(prompt="a", job_id="old").status() == "completed"


def test_models_are_resolved_or_listed(connect, stack):
    client = connect(stack)
    with pytest.raises(tokenq.UnknownModel, match="tokenq dev"):
        client.submit(prompt="a")
    client.register_model("one")
    client.register_model("two")
    for model in (None, "three"):
        with pytest.raises(tokenq.UnknownModel, match="one, two"):
            client.submit(prompt="a", model=model)
    job = connect(stack, model="two").submit(prompt="a")
    assert job.info().model == "two"
    with pytest.raises(tokenq.TokenqError, match="waiting jobs"):
        client.forget_model("two")
    client.forget_model("one")
    assert client.submit(prompt="a").info().model == "two"


def test_submit_many_keeps_order_and_refuses_a_bad_list_whole(idle, stack, redis_server):
    with pytest.raises(ValidationError, match="in request 1"):
        idle.submit_many([{"prompt": "a"}, {"prompt": ""}])
    assert depth(stack, redis_server) == 0
    jobs = idle.submit_many({"prompt": "a", "job_id": f"j{n}"} for n in range(1200))
    assert [job.id for job in jobs] == [f"j{n}" for n in range(1200)]
    assert depth(stack, redis_server) == 1200


def test_a_full_queue_says_what_it_took_and_spares_other_priorities(idle, connect, stack):
    client = connect(stack, max_queued=2)
    with pytest.raises(tokenq.QueueFull) as caught:
        client.submit_many({"prompt": "a", "job_id": f"j{n}"} for n in range(3))
    assert [job.id for job in caught.value.accepted] == ["j0", "j1"]
    assert caught.value.retry_after >= 1
    assert client.submit(prompt="a", priority="interactive").status() == "queued"


def test_an_oversized_request_is_refused(idle):
    with pytest.raises(tokenq.InvalidRequest, match=str(limits.MAX_REQUEST_BYTES)):
        idle.submit(prompt="é" * (limits.MAX_REQUEST_BYTES // 2 + 1))


def test_stop_and_cancel_need_no_worker(idle, stack, redis_server):
    stopped, cancelled, _ = idle.submit_many([{"prompt": "a" * 999}] * 3)
    assert (stopped.stop(), cancelled.cancel()) == ("stopped", "cancelled")
    assert (stopped.cancel(), cancelled.stop()) == ("stopped", "cancelled")
    assert depth(stack, redis_server) == 1
    assert (stopped.result().text, stopped.result().choices[0].finish_reason) == ("", "abort")
    assert [(event.seq, event.type) for event in cancelled.stream()] == [(1, "done")]
    with pytest.raises(tokenq.JobCancelled):
        cancelled.result()


@pytest.mark.parametrize("field", ["timeout", "queue_timeout"])
def test_a_timeout_needs_no_worker(idle, stack, redis_server, field):
    job = idle.submit(prompt="a", **{field: 0.001})
    wait_until(lambda: job.status() == "expired")
    with pytest.raises(tokenq.JobExpired, match="in the queue"):
        job.result()
    assert depth(stack, redis_server) == 0


def test_waiting_for_no_worker_ends_with_advice(idle, connect, stack):
    job = idle.submit(prompt="a")
    with pytest.raises(tokenq.WaitTimeout, match="tokenq worker --model m"):
        job.result(timeout=0.05)
    impatient = connect(stack, worker_patience=0.05).job(job.id)
    with pytest.raises(tokenq.NoWorker):
        impatient.result()
    with pytest.raises(tokenq.NoWorker):
        list(impatient.stream())
    assert job.status() == "queued"


def test_closing_the_client_ends_a_wait(idle, stack, redis_server):
    job = idle.submit(prompt="a")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(job.result)
        wait_until(lambda: redis_server.redis.pubsub_channels(f"{stack.prefix}:done:*"))
        idle.close()
        with pytest.raises(tokenq.TokenqError, match="closed"):
            waiting.result()


def test_delete_leaves_nothing(idle, stack, redis_server):
    job = idle.submit(prompt="a" * 999, idempotency_key="k", timeout=99)
    job.delete()
    left = {key.split(":")[1] for key in redis_server.redis.keys(f"{stack.prefix}:*")}
    assert left == {"models", "counts", "usage"}


def test_only_ended_jobs_expire(idle, connect, stack, redis_server):
    def ttl(job):
        return redis_server.redis.ttl(f"{stack.prefix}:job:{job.id}")

    usual = idle.submit(prompt="a")
    kept = connect(stack, result_ttl="never").submit(prompt="a")
    assert ttl(usual) == -1
    usual.stop()
    idle.job(kept.id).stop()
    assert (round(ttl(usual) / 86400), ttl(kept)) == (7, -1)


def test_a_missing_redis_is_reported_at_once_without_its_password(connect, tmp_path):
    with Stack(f"redis://:secret@127.0.0.1:{free_port()}/0", tmp_path) as stack:
        began = time.monotonic()
        with pytest.raises(tokenq.RedisUnavailable, match="TOKENQ_REDIS_URL") as caught:
            connect(stack, call_patience=100).submit(prompt="a")
    assert time.monotonic() - began < 50
    assert "secret" not in str(caught.value)
