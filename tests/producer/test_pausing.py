"""Pausing a model's queue, from the clients and the command line."""

from contextlib import closing

import pytest

from harness.played import PlayedFleet
from harness.stack import MODEL
from tests.support.command import run
from tokenq_schemas.errors import NoWorker, UnknownModel, WaitTimeout


def test_running_jobs_finish_and_others_wait_until_it_is_resumed(client):
    running = client.submit(prompt="a", max_tokens=100)
    next(running.stream_text())
    assert client.pause_model(MODEL) == MODEL
    try:
        waiting = client.submit(prompt="a", priority="interactive")
        assert running.result().usage.completion_tokens == 100
        with pytest.raises(WaitTimeout, match=f"tokenq resume {MODEL}"):
            waiting.result(0.1)
        assert waiting.status() == "queued"
    finally:
        client.resume_model(MODEL)
    assert waiting.result().status == "completed"


def test_no_claim_takes_a_job_and_resuming_wakes_every_worker(stack, redis_server):
    with closing(PlayedFleet(stack.client)) as fleet:
        stack.client.register_model("m", ["other-name"])
        assert stack.client.pause_model("other-name") == "m"
        job = stack.client.submit(model="m", prompt="a")
        for name in ("one", "two"):
            fleet.join(name)
            outcome = fleet.claim(name)
            assert (outcome.claims, outcome.shut, outcome.look_again) == ([], [], None)
        stack.client.resume_model("m")
        assert redis_server.redis.exists(*map(fleet.store.keys.wake, ("one", "two"))) == 2
        assert [claim.job_id for claim in fleet.claim("one").claims] == [job.id]


def test_a_reader_outwaits_a_pause_with_no_worker_up(stack):
    client = stack.new_client(worker_patience=0.01)
    client.register_model("m")
    job = client.submit(prompt="a", queue_timeout=0.2)
    client.pause_model("m")
    assert [event.status for event in job.stream()] == ["expired"]
    client.resume_model("m")
    with pytest.raises(NoWorker):
        client.submit(prompt="a").result()


def test_the_commands_and_the_status(stack):
    stack.client.register_model("m")
    for _ in range(2):
        assert run(stack, "pause", "m").out == "m is paused\n"
    assert "Paused" in run(stack, "status").out
    assert run(stack, "status", "--json").values[0]["paused"]
    assert run(stack, "resume", "m", "--json").values == [{"model": "m", "status": "resumed"}]
    assert "Paused" not in run(stack, "status").out
    with pytest.raises(UnknownModel, match="'typo'"):
        stack.client.pause_model("typo")


def test_a_forgotten_model_is_no_longer_paused(stack):
    stack.client.register_model("m")
    stack.client.pause_model("m")
    stack.client.forget_model("m")
    stack.client.register_model("m")
    assert not stack.client.models()[0].paused
