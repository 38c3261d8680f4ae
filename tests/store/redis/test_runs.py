"""A result tells where its job ran, and why it moved."""

from tokenq_store.redis.records import LIVE_FIELDS, WHOLE_FIELDS


def test_a_job_has_no_run_until_it_starts_and_an_open_one_while_it_runs(stack, hands):
    job = stack.client.submit(prompt="a")
    assert job.info().runs == []
    hands.start("one")
    [run] = job.info().runs
    assert (run.number, run.worker, run.ended_at, run.moved) == (1, "one", None, None)
    job.stop()
    result = job.result()
    assert result.created_at < result.runs[0].started_at < result.runs[0].ended_at


def test_the_story_keeps_the_first_runs_and_the_latest(stack, hands):
    job = stack.client.submit(prompt="a")
    for number in range(1, 41):
        [buffer] = hands.start(f"w{number}")
        buffer.hand_back("engine_died" if number == 2 else "preempted")
        hands.write(buffer)
    assert job.info().runs[-1].moved == "preempted"
    hands.start("w41")
    job.stop()
    result = job.result()
    numbers = [1, 2, 3, 4, *range(29, 42)]
    assert [(run.number, run.worker) for run in result.runs] == [(n, f"w{n}") for n in numbers]
    assert [run.moved for run in result.runs] == ["preempted", "engine_died"] + [
        "preempted"
    ] * 14 + [None]
    times = [time for run in result.runs for time in (run.started_at, run.ended_at)]
    assert times == sorted(set(times))
    assert result.attempts == 2


def test_the_crash_that_fails_a_job_is_in_its_story(stack, hands):
    job = stack.client.submit(prompt="a")
    for _ in range(5):
        [buffer] = hands.start()
        buffer.hand_back("engine_died")
        hands.write(buffer)
    info = job.info()
    assert (info.status, [run.moved for run in info.runs]) == ("failed", ["engine_died"] * 5)


def test_the_scripts_write_no_field_that_the_record_does_not_declare(stack, hands, redis_server):
    options = {"timeout": 60, "metadata": {}, "idempotency_key": "k", "n": 2}
    job = stack.client.submit(prompt="a " * 200, webhook="hook", **options)
    written = set()
    for step in (hands.start, job.stop, job.status):
        written.update(redis_server.redis.hkeys(f"{stack.prefix}:job:{job.id}"))
        step()
    assert {"fence", "output"} < written <= {*WHOLE_FIELDS, *LIVE_FIELDS}
