from itertools import islice

import openai
import pytest

from harness.gateway import Gateway
from harness.processes import wait_until
from harness.stack import MODEL
from tests.support.responses import kinds_of, streamed, text_in

LONG = {"model": MODEL, "input": "!random", "max_output_tokens": 150, "background": True}


def resumed(http, seen):
    return streamed(http, seen[0]["response"]["id"], starting_after=seen[-1]["sequence_number"])


def test_a_stream_goes_on_elsewhere_when_its_gateway_and_worker_die(archived):
    worker = archived.worker("--step", "0.01", model="mortal", lease=1, wait=False)
    first, http = Gateway(archived, api_keys="ann"), archived.gateway.client("ann")
    worker.wait_for_phase("ready")
    events = streamed(first.client("ann"), **LONG | {"model": "mortal"})
    seen = list(islice(events, 20))
    worker.kill()
    first.kill()

    events = resumed(http, seen)
    successor = archived.worker(model="mortal", wait=False)
    seen += events
    successor.kill()
    assert [event["sequence_number"] for event in seen] == list(range(len(seen)))
    response = http.get(f"/v1/responses/{seen[0]['response']['id']}").json()
    assert seen[-1]["response"] == response
    assert text_in(seen) == response["output"][0]["content"][0]["text"]
    assert [info.attempts for info in archived.client.jobs(model="mortal")] == [2]
    assert list(streamed(http, response["id"])) == seen
    assert list(resumed(http, seen)) == []


def test_a_gateway_that_shuts_down_sends_its_readers_elsewhere(archived, ann):
    leaving = Gateway(archived, api_keys="ann")
    events = streamed(leaving.client("ann"), **LONG | {"model": "idle"})
    seen = list(islice(events, 2))
    leaving.popen.terminate()
    seen += events
    assert (kinds_of(seen), seen[-1]["code"]) == (["created", "queued", "error"], "shutting_down")
    assert ann.post(f"/v1/responses/{seen[0]['response']['id']}/cancel").is_success
    assert [(e["sequence_number"], e["response"]["status"]) for e in resumed(ann, seen)] == [
        (2, "cancelled")
    ]


def test_a_stream_needs_the_log_and_not_the_record(archived, responses, ann, redis_server):
    seen = list(streamed(ann, input="Hi", background=True))
    name = seen[0]["response"]["id"]
    [record] = redis_server.redis.keys(f"{archived.prefix}:job:*{name.removeprefix('resp_')}")
    wait_until(lambda: redis_server.redis.hexists(record, "archived"))
    redis_server.redis.delete(record)  # as a minute later
    assert list(resumed(ann, seen[:6])) == seen[6:]

    redis_server.redis.delete(record, record.replace(":job:", ":log:"))  # and after 15
    for after in (openai.omit, 5):
        with pytest.raises(openai.APIStatusError, match="retrieve it without stream") as caught:
            responses.retrieve(name, stream=True, starting_after=after)
        assert (caught.value.status_code, caught.value.code) == (410, "events_expired")
    assert responses.retrieve(name).output_text == text_in(seen)


def test_numbers_that_redis_may_have_used_twice_are_refused(own_redis, own_stack):
    worker = own_stack.worker("--step", "0.01", lease=3, wait=False)
    own_stack.archiver(wait=False)
    http = Gateway(own_stack).http
    worker.wait_for_phase("ready")
    wait_until(own_stack.client.archive)
    events = streamed(http, **LONG | {"max_output_tokens": 400})
    seen = list(islice(events, 10))
    with own_redis.losing_writes():
        [log] = own_redis.redis.keys(f"{own_stack.prefix}:log:*")
        seen += islice(events, own_redis.redis.xlen(log) + 10)
        worker.kill()
    events.close()
    own_stack.worker("--step", "0", wait=False)

    path = f"/v1/responses/{seen[0]['response']['id']}"
    query = {"stream": True, "starting_after": seen[-1]["sequence_number"]}
    early = http.get(path, params=query).text  # mostly before the lease has run out
    assert "Redis may have lost" in early
    assert "response.incomplete" not in early
    assert http.get(path, params=query).status_code == 410
    wait_until(lambda: http.get(path).json()["status"] == "incomplete")
