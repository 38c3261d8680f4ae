import base64
import json
import signal
from datetime import UTC, datetime, timedelta

import pytest
from celery import chain, chord, group
from celery.exceptions import ChordError, NotRegistered, TaskRevokedError

from harness.models import CHAT_MODEL
from harness.processes import wait_until
from harness.stack import MODEL, Stack
from tests.worker.celery.plain import web_app
from tokenq import JobNotFound
from tokenq_worker.engines.fake import expected_text

pytestmark = pytest.mark.slow
WAIT = {"timeout": 30, "interval": 0.02}
ENDLESS = {"prompt": "endless", "max_tokens": 1_000_000}


@pytest.fixture(scope="module")
def fleet(redis_server, web, tmp_path_factory):
    """Two workers, so that every test also has them race."""
    with Stack(redis_server.url, tmp_path_factory.mktemp("fleet")) as stack:
        settings = {"lease": 2, "celery_default_queue": web.queue, "log_level": "debug"}
        stack.workers = [stack.worker(wait=False, **settings) for _ in range(2)]
        for worker in stack.workers:
            worker.wait_for_phase("ready")
        yield stack
        assert all(worker.alive for worker in stack.workers)
        logs = "".join(worker.log for worker in stack.workers)
        assert "marker" not in logs
        assert "Traceback" not in logs


def text_of(result):
    return result.get(**WAIT)["choices"][0]["text"]


def job_of(stack, result):
    def adopted():
        try:
            return stack.client.job(result.id).status()
        except JobNotFound:
            return False

    wait_until(adopted)
    return stack.client.job(result.id)


def wait_until_reported(stack, web):
    """Nothing is left of any message."""
    kinds = ("task", "inbox", "overflow", "outbox", "queue", "delivery")
    wait_until(lambda: not any(web.redis.keys(f"{stack.prefix}:{kind}:*") for kind in kinds))


def test_a_task_gives_the_result_and_the_stream_of_its_job(fleet, web):
    result = web.app.send_task(
        "tokenq.run",
        kwargs={"request": {"prompt": "marker", "max_tokens": 30}},
        queue=f"{fleet.prefix}:queue:{MODEL}",
    )
    job = job_of(fleet, result)
    assert "".join(job.stream_text()) == expected_text("marker", 30)
    assert result.get(**WAIT) == job.result().model_dump(mode="json")


@pytest.mark.parametrize("how", ["deleted", "expired"])
def test_a_result_arrives_though_its_job_goes_at_once(stack, web, how):
    stack.worker(**{"result_ttl": 0.001} if how == "expired" else {})
    for n in range(10):
        result = web.llm(stack, {"prompt": f"{n}", "max_tokens": 40}).delay()
        if how == "deleted":
            (job := job_of(stack, result)).result()
            job.delete()
        assert text_of(result) == expected_text(f"{n}", 40)
    wait_until_reported(stack, web)


def test_chains_pass_prompts_and_fields_in_and_results_out(fleet, web):
    steps = chain(
        web.task("echo", args=("marker",)),
        web.llm(fleet, {"max_tokens": 3}),
        web.task("text", priority=5),  # not one of Celery's steps
        web.llm(fleet),
        web.llm(fleet, {"prompt": "last"}, immutable=True),
    ).delay()
    assert text_of(steps) == expected_text("last")
    assert text_of(steps.parent) == expected_text(expected_text("marker", 3))
    fields = web.task("echo", args=({"prompt": "a"},)) | web.llm(fleet, {"max_tokens": 2})
    assert text_of(fields.delay()) == expected_text("a", 2)


def test_groups_and_chords_run_each_task_once(fleet, web):
    prompts = [f"prompt {number}" for number in range(150)]
    notes, called = web.note()
    tasks = [web.llm(fleet, {"prompt": prompt}, link=[notes]) for prompt in prompts]
    expected = list(map(expected_text, prompts))
    assert chord(tasks, web.task("texts")).delay().get(**WAIT) == expected
    wait_until_reported(fleet, web)
    web.task("echo", args=(1,)).delay().get(**WAIT)  # behind every callback
    assert sorted(called()) == sorted(expected)

    fan_out = web.llm(fleet, {"prompt": "a"}) | group(web.task("text"), web.task("text"))
    assert (fan_out | web.task("echo")).delay().get(**WAIT) == [expected_text("a")] * 2


@pytest.mark.parametrize(
    ("request_", "options", "kind", "complaint"),
    [
        ({"prompt": "marker", "max_token": 5}, {}, ValueError, "max_token: unknown field"),
        ({"prompt": "marker \ud83d"}, {}, ValueError, "prompt"),
        ({"prompt": "marker", "model": "nope"}, {}, ValueError, "unknown model 'nope'"),
        ({"prompt": "marker", "idempotency_key": "k"}, {}, ValueError, "task_id instead"),
        ({"prompt": "marker"}, {"task_id": "tâche 1"}, ValueError, "task_id: use"),
        ({"prompt": "marker"}, {"args": ("other",)}, ValueError, "two arguments give it"),
        (["marker"], {}, ValueError, "is a list"),
        ({"prompt": "marker !invalid"}, {}, ValueError, "the script refuses it"),
        ({"prompt": "marker !fail:2"}, {}, RuntimeError, "engine_error"),
        (ENDLESS | {"timeout": 0.1}, {}, TimeoutError, "timeout ran out"),
    ],
)
def test_a_failure_reaches_errbacks_and_the_chain(fleet, web, request_, options, kind, complaint):
    errback, called = web.note()
    first = web.llm(fleet, request_, link_error=[errback], **options)
    result = (first | web.task("text")).delay()
    for step in (result.parent, result):
        error = step.get(propagate=False, **WAIT)
        assert (step.state, type(error)) == ("FAILURE", kind)
        assert complaint in str(error)
    assert wait_until(called) == [result.parent.id]


def test_a_failure_ends_its_chord(fleet, web):
    errback, called = web.note()
    tasks = [web.llm(fleet, {"prompt": prompt}) for prompt in ("a", "marker !fail:1")]
    result = chord(tasks, web.task("texts").on_error(errback)).delay()
    error = result.get(propagate=False, **WAIT)
    assert isinstance(error, ChordError)
    assert "engine_error" in str(error)
    assert wait_until(called) == [result.id]


def test_a_chord_outlives_the_worker_that_was_joining_it(fleet, web):
    part = web.llm(fleet, {"prompt": "a"}, countdown=0.2)
    result = chord([part], web.task("texts")).delay()
    claim = web.app.backend.get_key_for_group(result.parent.id, ".c")
    web.redis.set(claim, "a dead worker's", px=1000)
    assert result.get(**WAIT) == [expected_text("a")]


def test_foreign_and_malformed_messages_harm_nothing(fleet, web):
    queue = f"{fleet.prefix}:queue:{MODEL}"
    junk = [b"\xff", "", "null", "[]", '{"headers": {"id": 5}}', b'{"headers": {"id": "\xff"}}']
    web.redis.lpush(queue, *junk, "[" * 5000, '{"headers": {"id": "no-body"}}')
    with pytest.raises(ValueError, match="not a Celery task"):
        web.app.AsyncResult("no-body").get(**WAIT)
    with pytest.raises(NotRegistered, match="echo"):
        web.task("echo", args=("marker",), queue=queue).delay().get(**WAIT)
    for options in ({"serializer": "pickle"}, {"compression": "gzip"}):
        with pytest.raises(ValueError, match='serializer="json"'):
            web.llm(fleet, {"prompt": "marker"}, **options).delay().get(**WAIT)
    request, broken = {"request": {"prompt": "marker"}}, {"task": "echo", "subtask_type": "nope"}
    with pytest.raises(ValueError, match="cannot send its callbacks"):
        web.app.send_task("tokenq.run", kwargs=request, queue=queue, link=broken).get(**WAIT)
    assert text_of(web.llm(fleet, {"prompt": "a"}).delay()) == expected_text("a")
    wait_until_reported(fleet, web)


def test_what_follows_a_task_is_only_ever_sent_and_as_json(fleet, web):
    unread = f"{web.queue}-unread"
    errbacks = [
        web.task(name, args=("a", []), immutable=True, queue=unread, serializer="pickle")
        for name in ("celery.map", "os.getpid")
    ]
    web.llm(fleet, {"prompt": "a !invalid"}, link_error=errbacks).delay()
    web.llm(fleet, {"prompt": "a"}, link=[web.task("text", queue=unread)]).delay()
    wait_until(lambda: web.redis.llen(unread) == 3)
    sent = {m["headers"]["task"]: m for m in map(json.loads, web.redis.lrange(unread, 0, -1))}
    assert sent.keys() == {"celery.map", "os.getpid", "text"}
    assert {message["content-type"] for message in sent.values()} == {"application/json"}
    assert "choices" in base64.b64decode(sent["text"]["body"]).decode()
    assert "choices" not in str(sent["text"]["headers"])  # which is what Flower shows


def test_eta_expires_and_priority_keep_their_meaning(fleet, web):
    eta = datetime.now(UTC) + timedelta(seconds=0.5)
    delayed = web.llm(fleet, {"prompt": "a"}).apply_async(eta=eta)
    stale = web.llm(fleet, {"prompt": "a"}).apply_async(countdown=3600, expires=0.2)
    lazy = web.llm(fleet, {"prompt": "a"}).apply_async(priority=9)
    urgent = web.llm(fleet, {"prompt": "a", "priority": "interactive"}).apply_async(priority=9)
    assert delayed.get(**WAIT)["created_at"] >= eta.timestamp()
    priorities = [result.get(**WAIT)["priority"] for result in (delayed, lazy, urgent)]
    assert priorities == ["normal", "batch", "interactive"]
    with pytest.raises(TaskRevokedError, match="expired"):
        stale.get(**WAIT)


def test_revoke_cancels_at_any_stage(fleet, web):
    running = (web.llm(fleet, ENDLESS) | web.task("text")).delay()
    job = job_of(fleet, running.parent)
    next(job.stream_text())
    running.parent.revoke()
    fresh = web.llm(fleet, ENDLESS).delay()
    fresh.revoke()
    delayed = web.llm(fleet, ENDLESS).apply_async(countdown=3600)
    delayed.revoke()
    unsent = web.llm(fleet, ENDLESS)
    unsent.freeze().revoke()
    deleted = web.llm(fleet, ENDLESS).delay()
    job_of(fleet, deleted).delete()
    for result in (running.parent, running, fresh, delayed, unsent.delay(), deleted):
        assert isinstance(result.get(propagate=False, **WAIT), TaskRevokedError)
        assert result.state == "REVOKED"
    # The app's own worker also stores REVOKED, so only these show that tokenq heard.
    assert job.status() == "cancelled"
    wait_until_reported(fleet, web)
    wait_until(lambda: not web.redis.exists(f"{fleet.prefix}:leases"))


def test_a_task_id_names_one_job(fleet, web):
    first = web.llm(fleet, {"prompt": "a !random"}).delay()
    answer = first.get(**WAIT)
    wait_until_reported(fleet, web)
    first.forget()
    again = web.llm(fleet, {"prompt": "a !random"}).apply_async(task_id=first.id)
    assert again.get(**WAIT) == answer
    native = fleet.client.submit(prompt="native")
    with pytest.raises(ValueError, match="for a different request"):
        web.llm(fleet, {"prompt": "b"}).apply_async(task_id=native.id).get(**WAIT)
    assert native.result().text == expected_text("native")


def test_tasks_wait_for_room_and_callbacks_survive_kill_9(stack, web):
    settings = {"lease": 1, "max_queued": 2, "celery_default_queue": web.queue}
    note, called = web.note()
    long = web.llm(stack, {"prompt": "long", "max_tokens": 400}, link=[note]).delay()
    doomed = stack.worker("--slots", "1", "--step", "0.1", **settings)
    next(job_of(stack, long).stream_text())
    backlog = [web.llm(stack, {"prompt": f"p{n}", "max_tokens": 40}).delay() for n in range(30)]
    wait_until(lambda: web.redis.zcard(f"{stack.prefix}:overflow:normal:{MODEL}") >= 10)
    backlog.pop().revoke()
    doomed.kill()

    heir = stack.worker("--step", "0.001", **settings)
    assert wait_until(called) == [expected_text("long", 400)]
    assert long.get(**WAIT)["attempts"] == 2
    assert list(map(text_of, backlog)) == [expected_text(f"p{n}", 40) for n in range(29)]

    last = web.llm(stack, {"prompt": "last", "max_tokens": 200}).delay()
    next(job_of(stack, last).stream_text())
    heir.signal(signal.SIGTERM)
    assert heir.wait() == 0
    assert last.state == "SUCCESS"


def test_tasks_become_jobs_that_expire_and_can_be_revoked_while_the_model_loads(stack, web):
    stack.worker("--load", "600", wait=False, lease=1).wait_for_phase("loading")
    revoked = web.llm(stack, ENDLESS).delay()
    job = job_of(stack, revoked)
    stale = web.llm(stack, ENDLESS).apply_async(expires=1)
    with pytest.raises(TaskRevokedError, match="expired"):
        stale.get(**WAIT)
    assert job.status() == "queued"
    revoked.revoke()
    wait_until(lambda: job.status() == "cancelled")


def test_another_backend_may_be_away_for_a_while(stack, web, own_redis):
    own_redis.kill()
    worker = stack.worker(lease=1, celery_backend_url=own_redis.url, celery_default_queue=web.queue)
    note, called = web.note()
    task_id = web.llm(stack, {"prompt": "a"}, link=[note]).delay().id
    worker.wait_for(lambda: "cannot report" in worker.log)
    own_redis.start()
    app = web_app.create(own_redis.url, web.queue)
    assert text_of(app.AsyncResult(task_id)) == expected_text("a")
    web_app.close(app)
    assert wait_until(called) == [expected_text("a")]
    assert not web.redis.exists(f"celery-task-meta-{task_id}")


def test_a_chain_on_real_vllm(real_stack, web):
    fields = {"max_tokens": 8, "temperature": 0}
    result = chain(
        web.task("echo", args=("The capital of France is",)),
        web.llm(real_stack, fields, model=CHAT_MODEL),
        web.task("text", queue=web.queue),
    ).delay()
    text = result.get(timeout=120)
    assert "Paris" in text
    assert "".join(real_stack.client.job(result.parent.id).stream_text()) == text
