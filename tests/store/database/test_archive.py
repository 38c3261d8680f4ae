"""What a client can do with a job that has left Redis."""

import json

import pytest

from harness.played import PlayedFleet
from harness.processes import wait_until
from harness.stack import MODEL
from tests.store.database.conftest import BRIEF, Fleet
from tokenq import EventsExpired, JobConflict, JobFailed, JobNotFound
from tokenq_schemas.ids import new_job_id
from tokenq_store.redis import writes
from tokenq_store.redis.jobs import fetch_some
from tokenq_store.redis.records import RESULT_FIELDS
from tokenq_worker.engines.fake import expected_text

ODD = 'nul \0 quote " slash / é 😀 \u2028'


def started(job):
    next(event for event in job.stream() if event.seq == 3)
    return job


@pytest.mark.parametrize("wiped", [False, True])
def test_every_ending_reads_as_it_did_in_redis(running, connect, wiped):
    client = connect(running, log_ttl=BRIEF)
    submit = running.new_client().submit  # these stay until the test removes them
    jobs = [
        submit(prompt=ODD, echo=True, n=2, logprobs=2, metadata={ODD: ODD}),
        started(submit(prompt="stopped", max_tokens=10**5)),
        started(submit(prompt="cancelled", max_tokens=10**5)),
        submit(prompt="a !fail:3"),
        submit(prompt="expired", max_tokens=10**5, timeout=0.05),
    ]
    jobs[1].stop(), jobs[2].cancel()
    list(running.client.results(jobs))
    wait_until(lambda: not any(w.jobs for w in running.client.models()[0].workers))
    running.caught_up()
    before = list(running.client.results(jobs))
    assert [r.status for r in before] == ["completed", "stopped", "cancelled", "failed", "expired"]

    if wiped:
        running.wipe()
    else:
        running.redis.delete(*(f"tokenq:{kind}:{j.id}" for j in jobs for kind in ("job", "log")))

    again = [client.job(job.id) for job in jobs]
    assert again[0].info() == jobs[0].info()
    assert "".join(again[1].stream_text()) == before[1].text
    assert again[2].stop() == "cancelled"
    with pytest.raises(JobFailed):
        again[3].result()
    assert list(client.results(again)) == before
    with pytest.raises(EventsExpired):
        list(again[0].stream(after=2))


def test_redis_keeps_nothing_for_a_job_and_little_for_one_with_names(fleet):
    fleet.archiver()

    def kept(jobs):
        for job in jobs:
            job.stop()
        fleet.gone(*jobs)
        wait_until(lambda: not fleet.redis.keys("tokenq:log:*"))
        wait_until(lambda: not fleet.redis.keys("tokenq:usage:*"))
        keys = set(fleet.redis.keys()) - {"tokenq:archive:turn"}
        return sum(fleet.redis.memory_usage(key, samples=0) or 0 for key in keys)

    def submit(fields):
        return fleet.client.submit_many({"prompt": "a"} | fields(n) for n in range(600))

    base = kept(submit(lambda _: {}))
    assert kept(submit(lambda _: {"job_id": new_job_id("key0123456789abcdef.")})) - base < 600
    named = submit(lambda n: {"job_id": f"{n:0200}", "idempotency_key": f"{n:0512}"})
    assert kept(named) - base <= 200 * 600
    assert len(fleet.rows()) == 1800


def test_a_stream_resumes_from_its_log_with_no_record_and_no_archiver(fleet):
    fleet.worker(wait=False)
    archiver = fleet.archiver()
    job = fleet.new_client().submit(prompt="a", max_tokens=5)
    events = list(job.stream())
    fleet.caught_up()
    archiver.kill()
    assert 0 < fleet.redis.ttl(f"tokenq:job:{job.id}") <= 60
    assert fleet.redis.ttl(f"tokenq:log:{job.id}") > 800
    fleet.redis.delete(f"tokenq:job:{job.id}")  # as a minute later
    assert list(fleet.hasty.job(job.id).stream(after=1)) == events[1:]


@pytest.mark.parametrize("wiped", [False, True])
@pytest.mark.parametrize("field", ["idempotency_key", "job_id"])
def test_a_key_or_an_id_holds_in_the_archive(running, connect, field, wiped):
    client = connect(running, log_ttl=BRIEF)
    name = {field: f"own-{new_job_id()[:8]}" + ("\0é" if field == "idempotency_key" else "")}

    def leaves():
        running.gone(job)
        if wiped:
            running.wipe()

    job = client.submit(prompt="a", **name)
    first = job.result()
    leaves()
    [other, same] = client.submit_many([{"prompt": "b"}, {"prompt": "a"} | name])
    assert (same.id, same.result()) == (job.id, first)
    assert other.result().text == expected_text("b")
    running.redis.delete(f"tokenq:job:{job.id}", f"tokenq:idempotency:{name[field]}")
    leaves()
    with pytest.raises(JobConflict):
        client.submit(prompt="b", **name)


def test_a_generated_id_cannot_be_taken_over(running):
    job = running.ended()
    running.gone(job)
    with pytest.raises(JobConflict):
        running.client.submit(prompt="b", job_id=job.id)


def test_a_failed_job_is_listed_and_retried_once_after_a_wipe(running, connect):
    client = connect(running, log_ttl=BRIEF)
    jobs = []
    for prompt in ("first !invalid", "second !invalid"):
        jobs.append(client.submit(prompt=prompt))
        list(client.results(jobs))
    running.gone(*jobs)
    assert not running.redis.exists("tokenq:failed")
    running.wipe()
    assert [info.job_id for info in client.failed(2)] == [jobs[1].id, jobs[0].id]

    new = jobs[1].retry()
    assert jobs[1].id not in [info.job_id for info in client.failed()]
    list(client.results([new]))
    running.gone(jobs[1], new)
    running.wipe()
    assert [info.job_id for info in client.failed(2)] == [new.id, jobs[0].id]
    assert jobs[1].retry().id == new.id


def test_an_unknown_job_is_not_found(running, connect):
    client = connect(running)
    for job_id in ("never-submitted", str(new_job_id())):
        job = client.job(job_id)
        for verb in (job.result, job.info, job.cancel, job.delete, job.retry):
            with pytest.raises(JobNotFound):
                verb()
        with pytest.raises(JobNotFound):
            list(job.stream())


def test_a_large_output_comes_back_whole(running):
    job = running.client.submit(prompt="large", n=128, max_tokens=20, logprobs=20)
    before = job.result()
    assert len(before.model_dump_json()) > 2_000_000
    running.gone(job)
    # The worker may have been folding it, in parts that it has then left to expire.
    assert all(running.redis.ttl(key) <= 60 for key in running.redis.keys("*:output:*"))
    assert job.status() == "completed"
    assert running.redis.pttl(f"tokenq:job:{job.id}") <= 500
    assert job.result() == before


def test_large_jobs_come_back_one_by_one_as_they_are_read(running):
    large = {"prompt": "a", "n": 4, "max_tokens": 20, "logprobs": 20}
    requests = [(large if n % 3 else {"prompt": "a"}) | {"job_id": f"one-{n}"} for n in range(12)]
    jobs = running.client.submit_many(requests)
    before = list(running.client.results(jobs))
    running.gone(*jobs)
    [first] = running.client.run(fetch_some([job.id for job in jobs[1:]], RESULT_FIELDS))
    assert first.result() == before[1]
    assert sorted(running.redis.keys("tokenq:job:one-*")) == [
        f"tokenq:job:one-{n}" for n in (1, 3, 6, 9)
    ]
    assert [job.id for job in running.client.submit_many(requests)] == [job.id for job in jobs]
    assert list(running.client.results(jobs)) == before


def test_an_output_that_is_only_in_its_log_is_archived_folded(fleet):
    job, hands = (
        fleet.client.submit(prompt="a", idempotency_key="k"),
        PlayedFleet(fleet.client, MODEL),
    )
    [buffer] = hands.start()
    for token in range(5000):
        buffer.add({"index": 0, "text": "é", "token_ids": [token]})
        buffer.seal()
    hands.write(buffer)
    hands.close()
    job.stop()
    before = job.result()
    assert not fleet.redis.hexists(f"tokenq:job:{job.id}", "output")
    fleet.archiver()
    fleet.gone(job)
    assert not fleet.redis.exists(f"tokenq:log:{job.id}", "tokenq:unfolded", "tokenq:idempotency:k")
    assert job.result() == before
    assert len(json.loads(fleet.sql("SELECT output FROM jobs")[0][0])) == 1


def test_tokens_that_a_worker_reports_after_the_copy_reach_the_archive(fleet):
    fleet.archiver()
    job, hands = fleet.new_client().submit(prompt="a"), PlayedFleet(fleet.client, MODEL)
    [buffer] = hands.start()
    job.cancel()
    fleet.caught_up()
    late = writes.Write(notes=[writes.Note(*buffer.key, 9, "", "generated", 7)])
    hands.store.run(writes.write(late))
    hands.close()
    fleet.caught_up()
    fleet.wipe()
    assert next(fleet.client.results([job])).usage.completion_tokens == 7
    assert [(row.jobs, row.completion_tokens) for row in fleet.client.usage()] == [(1, 7)]
    assert fleet.sql("SELECT (expires - ended + 1000000) / 86400000000 FROM jobs") == [(7,)]


def test_a_prompt_is_kept_only_for_a_retry_or_if_asked_for(fleet):
    archiver = fleet.archiver()
    private = fleet.ended(prompt="private words")
    fleet.gone(private)
    assert private.request() is None
    assert b"private words" not in fleet.stored_bytes()

    archiver.kill()
    fleet.archiver(keep_requests=True)
    audited = fleet.ended(prompt=ODD, max_tokens=7, idempotency_key="k")
    fleet.gone(audited)
    assert audited.request() == {"prompt": ODD, "max_tokens": 7}
    assert fleet.client.submit(prompt=ODD, max_tokens=7, idempotency_key="k").id == audited.id


def test_retention_is_the_jobs_result_ttl(fleet):
    fleet.archiver()
    brief = fleet.ended(
        fleet.new_client(result_ttl=1.5), idempotency_key="k", metadata={"m": "short-lived"}
    )
    lasting = fleet.ended(fleet.new_client(result_ttl="never", log_ttl=BRIEF))
    usual = fleet.ended()
    fleet.caught_up()
    lives = dict(fleet.sql("SELECT id, (expires - ended) / 1000000.0 FROM jobs"))
    assert {
        job_id: life and round(life) for job_id, life in lives.items() if job_id != brief.id
    } == {
        lasting.id: None,
        usual.id: 7 * 86400,
    }
    assert fleet.client.archive().stored == 3

    wait_until(lambda: fleet.rows() == {lasting.id, usual.id})
    wait_until(lambda: not fleet.redis.exists("tokenq:archive:names"))
    wait_until(lambda: b"short-lived" not in fleet.stored_bytes())  # scrubbed after the commit
    with pytest.raises(JobNotFound):
        brief.info()
    assert fleet.client.submit(prompt="other", idempotency_key="k").id != brief.id


def test_without_an_archiver_results_stay_in_redis(stack, redis_server):
    stack.client.register_model(MODEL)
    job = stack.new_client(log_ttl=BRIEF).submit(prompt="a", job_id="mine")
    job.stop()
    assert stack.client.archive() is None
    assert redis_server.redis.ttl(f"{stack.prefix}:job:mine") > 6 * 86400
    job.delete()
    assert not redis_server.redis.keys(f"{stack.prefix}:archive*")


def test_a_real_answer_is_archived(real_stack, tmp_path):
    """Through a Redis of its own, as an archive would change the shared one for other tests."""
    job = real_stack.client.submit(prompt="The capital of France is", max_tokens=8, logprobs=2)
    result = job.result()
    store, _ = real_stack.client._link()
    with Fleet(tmp_path, None) as fleet:
        record = store.redis.hgetall(f"{real_stack.prefix}:job:{job.id}")
        fleet.redis.hset(f"tokenq:job:{job.id}", mapping=record)
        fleet.archiver()
        fleet.gone(job)
        assert fleet.client.job(job.id).result() == result
        [(output,)] = fleet.sql("SELECT output FROM jobs")
        assert json.loads(output)[0]["text"] == result.text
