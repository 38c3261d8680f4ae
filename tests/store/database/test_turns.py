"""Chains of stored responses, on both databases."""

import pytest
from pydantic_core import to_json

from harness.processes import wait_until
from tests.store.database.conftest import BRIEF
from tokenq_schemas.requests import GenerationRequest
from tokenq_store.redis import jobs, submission
from tokenq_store.redis.turns import Turn, turns_of

pytestmark = pytest.mark.slow


def submit(fleet, text, earlier=(), tenant=None, **settings):
    """As a gateway does."""
    client = fleet.new_client(log_ttl=BRIEF, **settings) if settings else fleet.client
    request = GenerationRequest(prompt="a", model="idle", tenant=tenant)
    turns = to_json([*earlier, Turn(None, [{"text": text}])]).decode()
    row = submission.RowMaker(client.settings)(request, response=f'"of {text:.20}"', turns=turns)
    return client.job(client.run(submission.submit(row)))


def respond(fleet, *arguments, **options):
    (job := submit(fleet, *arguments, **options)).stop()
    return job


def chain_of(fleet, job):
    return fleet.client.run(turns_of(fleet.client.run(jobs.fetch(job.id, ("turns",)))))


def texts_of(fleet, job):
    return [turn.items[0]["text"] for turn in chain_of(fleet, job)]


def stored(fleet):
    return {job_id for (job_id,) in fleet.sql("SELECT id FROM turns")}


@pytest.fixture
def fleet(running):
    running.client.register_model("idle")
    yield running
    wait_until(lambda: not stored(running) and not running.sql("SELECT id FROM released_turns"))
    wait_until(lambda: b"private" not in running.stored_bytes())


def test_a_turn_is_stored_once_and_for_as_long_as_a_response_needs_it(fleet):
    first = respond(fleet, "private 1", result_ttl=1)
    second = respond(fleet, "private\0 2", [Turn(first.id, [{"text": "private 1"}])])
    left, right = (respond(fleet, f"private {n}", chain_of(fleet, second)) for n in (3, 4))
    second.delete()
    fleet.gone(left, right)
    wait_until(lambda: fleet.rows() == {left.id, right.id})
    assert stored(fleet) == {first.id, second.id, left.id, right.id}
    wait_until(lambda: b"of private 1" not in fleet.stored_bytes())  # scrubbed after the commit
    assert texts_of(fleet, left) == ["private 1", "private\0 2", "private 3"]
    response = fleet.client.run(jobs.fetch(left.id, ("response",))).fields["response"]
    assert response == '"of private 3"'

    left.delete()
    fleet.caught_up()
    assert stored(fleet) == {first.id, second.id, right.id}
    assert texts_of(fleet, right) == ["private 1", "private\0 2", "private 4"]
    right.delete()


def test_a_long_chain_outlasts_responses_that_went_while_it_waited_and_is_erased(fleet):
    texts = [f"private {n} " * (10**5 if n % 100 == 0 else 1) for n in range(350)]
    gone = [Turn(f"gone-{n}", [{"text": text}]) for n, text in enumerate(texts)]
    fleet.client.add_tenant(name="ann")
    job = submit(fleet, "private end", gone, tenant="ann")
    assert texts_of(fleet, job) == [*texts, "private end"]
    job.stop()
    fleet.gone(job)
    assert texts_of(fleet, job) == [*texts, "private end"]  # in several pages

    assert fleet.client.erase_tenant("ann")
    assert not stored(fleet)
