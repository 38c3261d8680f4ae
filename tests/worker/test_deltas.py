"""Going on from an earlier attempt: whatever the cut, readers end up with one whole run."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenq_schemas import limits
from tokenq_schemas.folding import fold
from tokenq_schemas.requests import parse_request
from tokenq_store.redis.claims import Claim
from tokenq_store.redis.writes import Write
from tokenq_worker.engines.protocol import Diverged, PromptInfo, Step
from tokenq_worker.jobs.deltas import DeltaMaker
from tokenq_worker.jobs.event_buffer import EventBuffer

REQUEST = parse_request({"prompt": "a", "n": 2, "outputs": ["num_output_tokens"]})
token = st.tuples(st.integers(0, 2), st.text("ab", max_size=2), st.text("xy", max_size=2))
runs = st.tuples(*[st.lists(token, min_size=1, max_size=5)] * 2)


def steps_of(run, order):
    """Each token is an id, text and tool arguments. `order` interleaves the choices."""
    choices = [
        [
            Step(
                index,
                text,
                [token_id],
                "length" if position == len(tokens) - 1 else None,
                prompt=None if position else PromptInfo(0, [1], 0),
                extras={"tool_calls": [{"index": 0, "function": {"arguments": arguments}}]}
                if arguments
                else None,
            )
            for position, (token_id, text, arguments) in enumerate(tokens)
        ]
        for index, tokens in enumerate(run)
    ]
    return [order.choice([c for c in choices if c]).pop(0) for _ in range(sum(map(len, run)))]


def attempt(steps, earlier=(), progress=""):
    """The events and progress in Redis after these steps."""
    log = len(earlier), "resumed"
    claim = Claim("fence", "id", "normal", "", 2, 1, "", progress, *log, 0, 1, "m")
    buffer = EventBuffer(claim, lambda _: None)
    buffer.add_earlier(list(map(json.dumps, earlier)))
    deltas = DeltaMaker(REQUEST, buffer, None)
    events = list(earlier)
    waiting = list(steps)
    while waiting:
        try:
            deltas.add(waiting.pop(0))
        except Diverged:
            deltas.start_over()
            waiting = list(steps)
        buffer.collect(write := Write())
        events += [json.loads(line.split(b" ", 3)[3]) for line in write.lines]
        progress = write.notes[-1].progress if write.notes else progress
    return events, progress


def content(choice):
    calls = choice.get("tool_calls", ())
    arguments = "".join(call["function"]["arguments"] for call in calls)
    return choice["text"], choice["token_ids"], choice["num_output_tokens"], arguments


@given(runs, st.none() | runs, st.integers(0, 10), st.randoms(use_true_random=False))
def test_readers_end_up_with_one_whole_run_of_each_choice(first, other, cut, order):
    second = other or first
    earlier, progress = attempt(steps_of(first, order)[:cut])
    finished = json.loads(progress or "{}").get("finishes", {})
    events, progress = attempt(steps_of(second, order), earlier, progress)

    stands = () if any(event["type"] == "reset" for event in events) else finished
    expected = [(first if str(index) in stands else second)[index] for index in (0, 1)]
    undisturbed, _ = attempt(steps_of(expected, order))
    assert list(map(content, fold(events))) == list(map(content, fold(undisturbed)))
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert set(json.loads(progress)["finishes"]) == {"0", "1"}
    if other is None:
        assert all(event["type"] == "delta" for event in events)


@pytest.mark.parametrize(("text", "cause"), [("\ud83d", "Unicode"), ("x" * 999, "limit of 999")])
def test_output_that_cannot_be_stored_fails_its_job(monkeypatch, text, cause):
    monkeypatch.setattr(limits, "MAX_OUTPUT_BYTES", 999)
    buffer = EventBuffer(
        Claim("fence", "id", "normal", "", 1, 1, "", "", 1, "new", 0, 1, "m"), bool
    )
    buffer.add({"index": 0, "text": text, "token_ids": [1]})
    buffer.hand_back("shutdown")
    buffer.collect(write := Write())
    assert (write.lines, write.notes[-1].news) == ([], "failed")
    assert cause in json.loads(write.notes[-1].detail)["message"]
