"""Large outputs and many large jobs go through Redis in bounded calls, and come out whole."""

import json

import pytest

from harness.processes import wait_until
from harness.stack import MODEL
from tests.support.streams import check_stream
from tokenq_schemas.errors import JobExpired
from tokenq_schemas.events import State
from tokenq_store.redis import deliveries, jobs, outputs, workers
from tokenq_store.redis.records import RESULT_FIELDS
from tokenq_worker.engines.fake import expected_ids, expected_text

pytestmark = pytest.mark.usefixtures("bounded")
ENTRY = {"id": 1, "text": "é", "logprob": -0.5, "rank": 1}
LOGPROBS = [ENTRY | {"offset": 0, "top": [ENTRY] * 20}]


def generate(buffer, tokens, choices=1, **extras):
    for token in range(tokens):
        for index in range(choices):
            buffer.add({"index": index, "text": "é", "token_ids": [token], **extras})
        buffer.seal()


def stored_bytes(redis, stack, job):
    return redis.memory_usage(f"{stack.prefix}:job:{job.id}", samples=0)


@pytest.mark.parametrize("ending", ["completed", "stopped", "failed"])
def test_a_large_output_reads_the_same_from_the_log_and_from_its_parts(
    stack, hands, redis_server, ending
):
    job = stack.new_client(log_ttl=0.001).submit(prompt="a", n=4)
    [buffer] = hands.start()
    generate(buffer, 300, 4, logprobs=LOGPROBS, formatted="taken back")
    for index in range(4):
        buffer.reset(index)
    generate(buffer, 1000, 4, logprobs=LOGPROBS, formatted="f")
    if ending != "stopped":
        buffer.complete() if ending == "completed" else buffer.fail("engine_error", "broke")
    hands.write(buffer)
    assert job.stop() == ending

    [result] = stack.client.results([job])
    assert [(c.token_ids, len(c.logprobs)) for c in result.choices] == [([*range(1000)], 1000)] * 4
    assert result.formatted == "f" * 4000
    check_stream(list(job.stream()), result)
    assert hands.fold() == 1
    [parts] = redis_server.redis.keys(f"{stack.prefix}:output:{job.id}:*")
    assert redis_server.redis.llen(parts) > 3
    assert 86400 < redis_server.redis.ttl(parts) <= 7 * 86400
    assert not redis_server.redis.exists(f"{stack.prefix}:log:{job.id}")
    assert list(stack.client.results([job, job])) == [result, result]
    job.delete()
    assert redis_server.redis.keys(f"{stack.prefix}:*{job.id}*") == []


@pytest.mark.parametrize("tokens", [1000, 5000])
def test_a_stopped_job_shrinks_to_the_size_of_a_completed_one(stack, hands, redis_server, tokens):
    stopped, completed = stack.client.submit_many([{"prompt": "a"}] * 2)
    buffers = hands.start()
    for buffer in buffers:
        generate(buffer, tokens)
    buffers[1].complete()
    for buffer in buffers:
        hands.write(buffer)
    stopped.stop()
    before = stopped.result()
    assert hands.fold() == 1
    assert stopped.result() == before
    assert before.choices[0].token_ids == [*range(tokens)]
    redis = redis_server.redis
    assert stored_bytes(redis, stack, stopped) < 1.2 * stored_bytes(redis, stack, completed)
    assert redis.hget(f"{stack.prefix}:job:{stopped.id}", "format") == "1"
    assert 0 < redis.ttl(f"{stack.prefix}:log:{stopped.id}") <= 15 * 60


def test_a_reader_starts_again_when_the_output_is_folded_under_it(stack, hands):
    job = stack.client.submit(prompt="a")
    [buffer] = hands.start()
    generate(buffer, 3000, logprobs=LOGPROBS)
    hands.write(buffer)
    job.stop()
    reading = outputs.read(job.id, hands.store.run(jobs.fetch(job.id, ("ended",))).fields["ended"])
    second = reading.send(hands.store.call(next(reading)))
    hands.fold()

    def rest():
        reply = yield second
        while True:
            try:
                reply = yield reading.send(reply)
            except StopIteration as end:
                return end.value

    deltas = json.loads(hands.store.run(rest()))
    assert [token for delta in deltas for token in delta["token_ids"]] == [*range(3000)]


def test_many_large_jobs_are_claimed_fetched_and_deleted_a_few_at_a_time(stack, hands):
    many = stack.client.submit_many({"prompt": f"{n}" + "x" * 400_000} for n in range(20))
    ids = [job.id for job in many]
    for buffers in iter(hands.start, []):
        for buffer in buffers:
            generate(buffer, 400, logprobs=LOGPROBS)
            buffer.complete()
            hands.write(buffer)
    assert [r.usage.completion_tokens for r in stack.client.results(many)] == [400] * 20
    assert hands.store.run(jobs.end(ids * 60, State.STOPPED)) == [State.COMPLETED] * 1200
    hands.store.run(jobs.delete(ids))
    assert hands.store.run(jobs.fetch_many(ids, RESULT_FIELDS)) == [None] * 20


def test_jobs_that_expire_together_keep_their_outputs(stack, hands, redis_server):
    many = stack.client.submit_many([{"prompt": "a", "timeout": 600}] * 12)
    for buffer in hands.start():
        generate(buffer, 400, logprobs=LOGPROBS)
        hands.write(buffer)
    waiting = stack.client.submit_many([{"prompt": "a", "timeout": 600}] * 600)
    redis_server.redis.zadd(f"{stack.prefix}:deadlines", {job.id: 1 for job in many + waiting})
    while redis_server.redis.exists(f"{stack.prefix}:deadlines"):
        hands.store.run(workers.sweep(MODEL))
    assert stack.client.models()[0].counts["expired"] == 612
    for job in many:
        with pytest.raises(JobExpired) as error:
            job.result()
        assert len(error.value.result.choices[0].logprobs) == 400


def test_a_step_too_large_for_one_event_is_split(stack, hands):
    job = stack.client.submit(prompt="a")
    [buffer] = hands.start()
    prompt = {"prompt_token_ids": [*range(5000)], "prompt_logprobs": LOGPROBS * 5000}
    buffer.add({"index": 0, "text": "ab", "token_ids": [7], "num_output_tokens": 1, **prompt})
    buffer.complete()
    hands.write(buffer)
    [choice] = job.result().choices
    assert (choice.text, choice.token_ids, choice.num_output_tokens) == ("ab", [7], 1)
    assert (choice.prompt_token_ids, len(choice.prompt_logprobs)) == ([*range(5000)], 5000)
    check_stream(list(job.stream()), job.result())


@pytest.mark.parametrize("writes", range(1, 6))
def test_what_takes_several_writes_is_logged_whole_or_not_at_all(stack, hands, writes):
    """Here the two choices of a search, whose worker is lost after some of the writes."""
    job = stack.client.submit(prompt="a", n=2)
    [buffer] = hands.start()
    for index in (0, 1):
        buffer.add(
            {"index": index, "text": "", "token_ids": [1] * 1500, "logprobs": LOGPROBS * 1500}
        )
    buffer.progress.finishes = {"0": ("length", None), "1": ("stop", None)}
    buffer.note_progress()
    for _ in range(writes):
        assert hands.write_once(buffer) == {}
    hands.store.redis.zadd(f"{stack.prefix}:leases", {job.id: 1})
    hands.store.redis.hset(f"{stack.prefix}:sweep", mapping={"at": 2**53, "grace_until": 0})
    hands.store.run(workers.sweep(MODEL))

    [second] = wait_until(hands.start)
    kept = writes >= 2
    assert list(second.progress.finishes) == ["0", "1"] * kept
    job.stop()
    assert [len(choice.logprobs or ()) for choice in job.result().choices] == (
        [1500] * 2 if kept else [0]
    )
    check_stream(list(job.stream()), job.result())
    assert not hands.store.redis.exists(f"{stack.prefix}:ahead:{job.id}")


def test_a_job_with_a_large_log_goes_on_at_another_worker(stack, hands, redis_server):
    job = stack.client.submit(prompt="a", max_tokens=3000, logprobs=20)
    [buffer] = hands.start("first")
    sent = {"text": expected_text("a", 2900), "token_ids": expected_ids("a", 2900)}
    buffer.add({"index": 0, "logprobs": LOGPROBS * 2900, **sent})
    buffer.hand_back("shutdown")
    hands.write(buffer)
    second = stack.worker()
    result = job.result(timeout=60)
    assert (result.text, result.attempts) == (expected_text("a", 3000), 1)
    assert [entry.text for entry in result.choices[0].logprobs].count("é") == 2900
    assert len(result.choices[0].logprobs) == 3000
    story = [(run.worker, run.moved) for run in result.runs]
    assert story == [("first", "shutdown"), (second.name, None)]
    wait_until(lambda: redis_server.redis.hexists(f"{stack.prefix}:job:{job.id}", "parts"))
    assert job.result() == result


@pytest.mark.parametrize("folded", [False, True])
def test_a_large_output_outlives_its_job_until_celery_is_told(stack, hands, redis_server, folded):
    job, redis = stack.client.submit(prompt="a"), redis_server.redis
    redis.hset(f"{stack.prefix}:job:{job.id}", "celery", 1)
    redis.hset(f"{stack.prefix}:task:{job.id}", "model", MODEL)
    [buffer] = hands.start()
    generate(buffer, 2000, logprobs=LOGPROBS)
    buffer.complete()
    hands.write(buffer)
    result = job.result()
    if folded:
        hands.fold()
    job.delete()
    run, queue = hands.store.run, deliveries.celery_queue(MODEL)
    assert run(deliveries.settle_and_lease(queue, {}, 1)) == [job.id]
    assert run(deliveries.fetch_record(job.id, job.id, RESULT_FIELDS)).result() == result
    run(deliveries.settle_and_lease(queue, {job.id: "done"}, 1))
    assert redis.keys(f"{stack.prefix}:*{job.id}*") == []
