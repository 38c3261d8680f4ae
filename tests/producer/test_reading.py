"""Streams and results from a scripted worker, through each client."""

import asyncio
import json
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from secrets import token_hex

import pytest

import tokenq
from harness.processes import wait_until
from tests.support.streams import check_stream, take_tokens, text_of
from tokenq_worker.engines.fake import expected_text

ENDLESS = 10**5


@pytest.mark.parametrize("tokens", [1, 300])
def test_early_and_late_readers_get_the_same_events(client, tokens):
    job = client.submit(prompt="a", max_tokens=tokens)
    early = list(job.stream())
    check_stream(early, job.result())
    assert text_of(early) == job.result().text == expected_text("a", tokens)
    assert list(client.job(job.id).stream()) == early
    for after in (1, len(early) - 1, len(early), len(early) + 5):
        assert list(job.stream(after=after)) == early[after:]


def test_a_reader_that_falls_far_behind_catches_up(client):
    job = client.submit(prompt="a", max_tokens=400)
    stream = job.stream()
    events = take_tokens(stream, 1)
    result = job.result()
    check_stream([*events, *stream], result)


def test_the_result_has_usage_and_times(client):
    result = client.submit(prompt=["a" * 40, "b" * 80], n=2, max_tokens=5).result()
    assert [choice.text for choice in result.choices] == [
        expected_text(prompt, 5, index) for prompt in ("a" * 40, "b" * 80) for index in (0, 1)
    ]
    assert {choice.finish_reason for choice in result.choices} == {"length"}
    assert (result.usage.prompt_tokens, result.usage.completion_tokens) == (30, 20)
    assert (result.status, result.model, result.attempts) == ("completed", "scripted", 1)
    assert 0 <= result.timings.queue <= result.timings.first_token <= result.timings.total


def test_the_channel_alone_is_a_complete_client(served, redis_server):
    with redis_server.redis.pubsub() as channel:
        channel.subscribe(f"{served.prefix}:events:listened")
        assert channel.get_message(timeout=10)["type"] == "subscribe"
        served.client.submit(prompt="a", job_id="listened")
        events = []
        while not events or events[-1]["type"] != "done":
            events.append(json.loads(channel.get_message(timeout=10)["data"]))
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert "".join(event.get("text", "") for event in events) == expected_text("a")
    assert set(events[1]) == {"job_id", "seq", "type", "index", "text", "token_ids"}


def test_a_reader_can_come_before_the_job(client, served, redis_server):
    job_id = token_hex()
    with pytest.raises(tokenq.JobNotFound):
        list(client.job(token_hex()).stream(appears_within=0.05))
    with ThreadPoolExecutor(1) as pool:
        events = pool.submit(list, client.job(job_id).stream(appears_within=60))
        wait_until(lambda: redis_server.redis.pubsub_channels(f"*:events:{job_id}"))
        result = served.client.submit(prompt="a", job_id=job_id).result()
        check_stream(events.result(), result)


def test_a_job_that_does_not_stream_publishes_few_events(client):
    job = client.submit(prompt="a", max_tokens=200, stream=False)
    events = list(job.stream())
    check_stream(events, job.result())
    assert len(events) <= 5 + job.result().timings.total


def test_after_the_log_expires_the_result_stands_in(connect, served, redis_server):
    job = connect(served, log_ttl=0.001).submit(prompt="a", n=2)
    result = job.result()
    wait_until(lambda: not redis_server.redis.exists(f"{served.prefix}:log:{job.id}"))
    events = list(job.stream())
    check_stream(events, result)
    assert [event.type for event in events] == ["started", "delta", "delta", "done"]
    with pytest.raises(tokenq.EventsExpired, match="from the start"):
        list(job.stream(after=2))


def test_an_expired_result_is_not_found_and_frees_its_key(connect, served, redis_server):
    client = connect(served, result_ttl=0.001)
    job = client.submit(prompt="a", max_tokens=1, idempotency_key="brief")
    wait_until(lambda: not redis_server.redis.exists(f"{served.prefix}:job:{job.id}"))
    with pytest.raises(tokenq.JobNotFound):
        job.result()
    assert not redis_server.redis.exists(f"{served.prefix}:idempotency:brief")


@pytest.mark.parametrize("verb", ["stop", "cancel"])
def test_ending_a_running_job_frees_the_engine(client, verb):
    job = client.submit(prompt="a", max_tokens=ENDLESS)
    stream = job.stream()
    events = take_tokens(stream, 5)
    getattr(job, verb)()
    [result] = client.results([job])
    check_stream([*events, *stream], result)
    if verb == "stop":
        assert job.result().text == expected_text("a", result.usage.completion_tokens)
        assert result.usage.completion_tokens >= 5
    else:
        assert (result.status, result.choices) == ("cancelled", [])
    wait_until(lambda: client.models()[0].workers[0].jobs == 0)


def test_a_cancelled_job_counts_the_tokens_that_it_published(client):
    job = client.submit(prompt="a" * 40, n=2, max_tokens=ENDLESS)
    stream = job.stream()
    events = take_tokens(stream, 10)
    job.cancel()
    [result] = client.results([job])
    published = sum(len(event.token_ids) for event in [*events, *stream] if event.type == "delta")
    assert (result.usage.prompt_tokens, result.usage.completion_tokens) == (10, published)
    assert (result.usage.total_tokens, result.choices) == (10 + published, [])


@pytest.mark.slow
def test_usage_counts_the_tokens_of_every_attempt(stack):
    first = stack.worker(grace=0)
    job = stack.client.submit(prompt="a", max_tokens=ENDLESS)
    stream = job.stream(timeout=60)
    events = take_tokens(stream, 10)
    first.popen.terminate()
    first.wait()
    stack.worker()
    wait_until(lambda: job.status() == "running")
    events += take_tokens(stream, 200)
    job.cancel()
    published = sum(len(event.token_ids) for event in [*events, *stream] if event.type == "delta")
    assert next(stack.client.results([job])).usage.completion_tokens == published


@pytest.mark.slow
@pytest.mark.parametrize("verb", ["cancel", "stop", "result"])
def test_a_job_that_does_not_stream_counts_the_tokens_that_it_held_back(served, verb):
    timeout = 1.5 if verb == "result" else None
    job = served.client.submit(prompt="a", max_tokens=ENDLESS, stream=False, timeout=timeout)
    stream = job.stream()
    events = take_tokens(stream, 1)
    with suppress(tokenq.JobExpired):
        getattr(job, verb)()
    published = sum(len(event.token_ids) for event in [*events, *stream] if event.type == "delta")
    wait_until(lambda: next(served.client.results([job])).usage.completion_tokens > published)


def test_a_live_reader_of_a_deleted_job_gets_its_done(client):
    job = client.submit(prompt="a", max_tokens=ENDLESS, stream=False)
    stream = job.stream()
    take_tokens(stream, 3)  # the second checkpoint, by when it is subscribed
    job.delete()
    assert list(stream)[-1].status == "cancelled"


def test_a_running_job_expires_with_what_it_had(served):
    job = served.client.submit(prompt="a", max_tokens=ENDLESS, timeout=1)
    with pytest.raises(tokenq.JobExpired, match="before it finished") as caught:
        job.result()
    check_stream(list(job.stream()), caught.value.result)


@pytest.mark.parametrize("tokens", [0, 3])
def test_an_engine_error_fails_the_job_once(client, tokens):
    job = client.submit(prompt=f"!fail:{tokens}")
    events = list(job.stream())
    with pytest.raises(tokenq.JobFailed, match="the script fails") as caught:
        job.result()
    check_stream(events, caught.value.result)
    assert caught.value.result.usage.completion_tokens == tokens
    with pytest.raises(tokenq.JobFailed):
        list(job.stream_text())


def test_a_failed_job_is_listed_until_it_is_retried(client):
    job = client.submit(prompt="!invalid", metadata={"a": 1})
    list(job.stream())
    assert client.failed()[0].job_id == job.id
    again = job.retry()
    assert job.retry().id == again.id != job.id
    assert again.info().metadata == {"a": 1}
    assert job.id not in [info.job_id for info in client.failed()]


def test_results_come_in_order_however_jobs_end(client):
    prompts = [f"p{n}" if n != 7 else "!invalid" for n in range(60)]
    jobs = client.submit_many(
        {"prompt": prompt, "max_tokens": 1 + n * 37 % 50} for n, prompt in enumerate(prompts)
    )
    results = list(client.results(jobs))
    assert [result.job_id for result in results] == [job.id for job in jobs]
    assert [n for n, result in enumerate(results) if result.status != "completed"] == [7]


def test_a_job_of_the_wrong_kind_is_refused_at_submit(client):
    with pytest.raises(tokenq.InvalidRequest, match="cannot make embeddings"):
        client.embed(input="a")


def ask(client, prompt):
    job = client.submit(prompt=prompt)
    assert "".join(job.stream_text(timeout=30)) == job.result().text == expected_text(prompt)
    return prompt


def test_one_client_serves_32_threads(client):
    prompts = [f"thread {n}" for n in range(96)]
    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(lambda prompt: ask(client, prompt), prompts)) == prompts


async def ask_async(client, prompt):
    job = await client.submit(prompt=prompt)
    assert "".join([text async for text in job.stream_text(timeout=30)]) == expected_text(prompt)


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_a_client_works_on_both_sides_of_a_fork(served, kind):
    async_client = served.async_client()

    def use(prompt):
        ask(served.client, prompt) if kind == "sync" else asyncio.run(
            ask_async(async_client, prompt)
        )

    use("before")
    children = [multiprocessing.get_context("fork").Process(target=use, args=(p,)) for p in "abc"]
    for child in children:
        child.start()
    use("during")
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0, 0, 0]


async def test_the_sync_client_works_inside_an_event_loop(served):
    assert ask(served.client, "notebook") == "notebook"
