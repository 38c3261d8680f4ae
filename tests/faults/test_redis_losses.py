"""Redis comes back without writes that readers have seen. No reader joins two generations."""

import json
import signal

import pytest

from harness.gateway import Gateway, data_of
from harness.processes import wait_until
from harness.stack import MODEL
from tests.support.command import run
from tests.support.streams import check_stream, take_tokens
from tokenq import StreamReset
from tokenq_schemas.events import EVENT

pytestmark = pytest.mark.slow


def submit(stack, **fields):
    stack.client.register_model(MODEL)
    return stack.client.submit({"prompt": "!random", "max_tokens": 150} | fields)


def kinds(events):
    return [event.type for event in events]


def stored(number):
    """As another process would have it."""
    return json.loads(json.dumps(number))


def sse(http, job, after):
    """The events and their ids."""
    response = http.get(f"/v1/jobs/{job.id}/events", headers={"Last-Event-ID": str(after)})
    ids = [line[4:] for line in response.iter_lines() if line.startswith("id: ")]
    return list(map(EVENT.validate_python, data_of(response))), ids


@pytest.mark.parametrize("first_worker", ["lives", "dies"])
def test_a_lost_claim_resets_every_kind_of_reader(own_redis, own_stack, connect, first_worker):
    job = connect(own_stack).job(submit(own_stack, n=2).id)
    with own_redis.losing_writes():
        worker = own_stack.worker("--step", "0.01")
        live, text = job.stream(timeout=60), job.stream_text(timeout=60)
        seen = take_tokens(live, 20)
        next(text), next(text)
        if first_worker == "dies":
            worker.kill()
    after = stored(seen[-1].seq)
    early = job.stream(after, timeout=60)
    if first_worker == "dies":
        with pytest.raises(TimeoutError):
            next(job.stream(after, timeout=0.05))
        own_stack.worker()
    rest = list(early)
    result = job.result(timeout=60)
    assert kinds(rest[:4]) == ["reset", "reset", "delta", "delta"]
    check_stream(seen + rest, result)
    check_stream([*seen, *live], result)
    check_stream(list(job.stream()), result)
    with pytest.raises(StreamReset):
        list(text)
    for cut in range(1, 7):  # also a reader that leaves in the middle of the reset
        more = list(job.stream(stored(rest[cut - 1].cursor)))
        check_stream(seen + rest[:cut] + more, result)
        assert ("reset" in kinds(more)) == (cut < 4)

    printed = run(own_stack, "stream", job.id, "--json", "--after", after).values
    assert list(map(EVENT.validate_python, printed)) == rest
    assert [value.get("cursor", value["seq"]) for value in printed] == [e.cursor for e in rest]
    run(own_stack, "stream", job.id, "--after", after).refused(8, "start again")
    shown = run(own_stack, "stream", job.id, "--after", after, terminal=True)
    shown.refused(0, "replaces the text above")
    assert shown.out == run(own_stack, "result", job.id, terminal=True).out

    http = Gateway(own_stack).http
    events, ids = sse(http, job, after)
    assert events == rest
    assert sse(http, job, ids[9])[0] == rest[10:]
    assert http.get(f"/v1/jobs/{job.id}/events?after={ids[-1]}").status_code == 204


def test_an_openai_stream_ends_with_an_error_when_its_claim_is_lost(own_redis, own_stack):
    own_stack.client.register_model(MODEL)
    http = Gateway(own_stack, keep_alive=0.2).http
    request = {"prompt": "!random", "max_tokens": 150, "stream": True}
    with http.stream("POST", "/v1/completions", json=request) as response:
        chunks = data_of(response)
        with own_redis.losing_writes():
            own_stack.worker("--step", "0.01")
            next(chunks), next(chunks)
        *_, error, end = chunks
    assert (error["error"]["code"], end) == ("stream_reset", "[DONE]")


@pytest.mark.parametrize("then", ["another worker", "stop", "cancel"])
def test_tokens_are_lost_along_with_their_worker(own_redis, own_stack, then):
    worker = own_stack.worker("--step", "0.01", lease=2)
    job = submit(own_stack, max_tokens=400)
    live = job.stream(timeout=60)
    seen = take_tokens(live, 5)
    with own_redis.losing_writes():
        kept = own_redis.redis.xlen(f"{own_stack.prefix}:log:{job.id}")
        seen += take_tokens(live, kept + 10)
        worker.kill()
    own_stack.worker("--step", "0") if then == "another worker" else getattr(job, then)()
    [result] = own_stack.client.results([job], timeout=60)
    rest = list(job.stream(stored(seen[-1].seq)))
    assert rest[0].type == "reset"
    check_stream(seen + rest, result)
    check_stream([*seen, *live], result)
    assert list(job.stream(3)) == list(job.stream())[3:]  # what Redis kept is not in doubt


def test_a_lost_takeover_resets_the_readers_of_the_second_worker(own_redis, own_stack):
    first = own_stack.worker("--step", "0.01", lease=1)
    job = submit(own_stack, max_tokens=600)
    live = job.stream(timeout=60)
    seen = take_tokens(live, 5)
    first.signal(signal.SIGSTOP)
    with own_redis.losing_writes():
        second = own_stack.worker("--step", "0.01", lease=1)
        seen += take_tokens(live, own_redis.redis.xlen(f"{own_stack.prefix}:log:{job.id}") + 10)
        second.kill()
    first.signal(signal.SIGCONT)
    result = job.result(timeout=60)
    assert result.attempts == 1
    check_stream([*seen, *job.stream(stored(seen[-1].seq))], result)


def test_a_log_that_vanishes_resets_its_readers(own_redis, own_stack):
    own_stack.worker("--step", "0.005")
    job = submit(own_stack)
    live = job.stream(timeout=60)
    seen = take_tokens(live, 10)
    own_redis.redis.delete(f"{own_stack.prefix}:log:{job.id}")
    result = job.result(timeout=60)
    check_stream([*seen, *job.stream(stored(seen[-1].seq))], result)
    check_stream([*seen, *live], result)


def test_a_live_reader_goes_on_if_the_job_repeats_its_events(own_redis, own_stack):
    job = submit(own_stack, prompt="the same", max_tokens=4)
    with own_redis.losing_writes():
        worker = own_stack.worker("--step", "0.5")
        live = job.stream(timeout=60)
        seen = take_tokens(live, 2)
        worker.kill()
    own_stack.worker("--step", "0.5")
    seen += live
    assert "reset" not in kinds(seen)
    check_stream(seen, job.result())


def test_a_restart_that_loses_nothing_resets_nobody(own_redis, own_stack):
    own_stack.worker("--step", "0.005", "--slots", "1")
    running = submit(own_stack, max_tokens=400)
    live = running.stream(timeout=60)
    seen = take_tokens(live, 5)
    waiting = submit(own_stack, priority="batch")
    own_redis.kill()
    own_redis.start()
    wait_until(lambda: own_redis.redis.hget(f"{own_stack.prefix}:job:{waiting.id}", "doubt"), 60)
    later = submit(own_stack)
    for job in (running, later):
        events = list(job.stream(timeout=60))
        assert [event.cursor for event in events] == list(range(1, len(events) + 1))
        assert list(job.stream(len(events) - 5)) == events[-5:]
    assert [*seen, *live] == list(running.stream())

    # Its claim might have been lost, so a bare number is not enough to go on from.
    events = list(waiting.stream(timeout=60))
    assert list(waiting.stream(events[9].seq)) == events[10:]
    assert list(waiting.stream(stored(events[9].cursor))) == events[10:]
    check_stream([*events[:10], *waiting.stream(10)], waiting.result())
    http = Gateway(own_stack).http
    assert sse(http, waiting, sse(http, waiting, 0)[1][9])[0] == events[10:]
