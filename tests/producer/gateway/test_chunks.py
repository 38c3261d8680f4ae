"""The chunks of OpenAI's stream, however the events are cut up."""

import json

from hypothesis import given
from hypothesis import strategies as st

from tokenq.gateway.openai.chunks import Chunker
from tokenq_schemas.events import Delta, Reset
from tokenq_schemas.openai.requests import ChatBody
from tokenq_schemas.openai.shapes import ChatShape


def chunker_for(**body):
    options, fields = ChatBody.read({"messages": [{"role": "user"}], "stream": True} | body)
    return Chunker(ChatShape(options, options.request(fields)), "id", "100% {model}")


def delta(text="", index=0, **fields):
    return Delta(job_id="id", seq=1, type="delta", index=index, text=text, token_ids=[1], **fields)


def choices_of(data):
    frames = data.removesuffix(b"\n\n").split(b"\n\n") if data else []
    return [json.loads(frame.removeprefix(b"data: "))["choices"][0] for frame in frames]


@given(st.lists(st.lists(st.tuples(st.text(), st.integers(0, 1)))), st.booleans())
def test_each_choice_gets_its_text_exactly(batches, with_ids):
    chunker = chunker_for(n=2, return_token_ids=with_ids)
    data = b"".join(chunker.chunks([delta(*piece) for piece in batch]) for batch in batches)
    for index in (0, 1):
        texts = [c["delta"]["content"] for c in choices_of(data) if c["index"] == index]
        assert "".join(texts) == "".join(t for batch in batches for t, i in batch if i == index)


def test_a_reset_of_a_choice_that_has_sent_nothing_is_harmless():
    reset = Reset(job_id="id", seq=2, type="reset", index=1)
    data = chunker_for(n=2).chunks([delta("a"), reset, delta("b", 1)])
    assert [choice["delta"]["content"] for choice in choices_of(data)] == ["", "a", "", "b"]


def test_reasoning_and_the_pieces_of_a_tool_call():
    first = {"index": 0, "id": "call-1", "function": {"name": "f"}}
    rest = {"index": 0, "function": {"arguments": "{}"}}
    events = [delta(reasoning="hm"), delta(tool_calls=[first]), delta(tool_calls=[rest])]
    assert [choice["delta"] for choice in choices_of(chunker_for().chunks(events))[1:]] == [
        {"reasoning": "hm"},
        {"tool_calls": [first | {"type": "function", "function": {"name": "f", "arguments": ""}}]},
        {"tool_calls": [rest]},
    ]
    assert b"hm" not in chunker_for(include_reasoning=False).chunks(events)


def test_prompt_logprobs_that_take_several_events_all_arrive():
    entry = {"text": "a", "logprob": -1, "rank": 1, "offset": 0, "top": []}
    events = [delta(prompt_logprobs=[entry | {"id": token}]) for token in (7, 8, 9)]
    frames = chunker_for(prompt_logprobs=0).chunks(events).strip().split(b"\n\n")
    chunks = [json.loads(frame.removeprefix(b"data: ")) for frame in frames]
    scores = [score for chunk in chunks for score in chunk.get("prompt_logprobs", ())]
    assert [list(score) for score in scores] == [["7"], ["8"], ["9"]]
