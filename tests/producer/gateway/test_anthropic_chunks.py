"""Anthropic's stream, from events that a running fleet cannot be made to give at will."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenq.gateway.anthropic.chunks import Chunker
from tokenq_schemas.anthropic.requests import MessagesBody
from tokenq_schemas.errors import StreamReset
from tokenq_schemas.events import Delta, Reset

OPTIONS, _ = MessagesBody.read({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 9})
RESET = Reset(job_id="a", seq=1, type="reset", index=0)


def delta(text):
    return Delta(job_id="a", seq=1, type="delta", index=0, text=text, token_ids=[1])


def text_of(stream):
    events = [json.loads(line[6:]) for line in stream.split(b"\n") if line.startswith(b"data: ")]
    return "".join(event["delta"]["text"] for event in events if "delta" in event)


@given(st.lists(st.lists(st.text('a "\\\n}é\u2028'))))
def test_the_text_is_the_same_however_its_events_are_grouped(batches):
    batches = [["a"], *batches]
    chunker = Chunker(OPTIONS, "a", "m")
    stream = b"".join(chunker.chunks([*map(delta, batch)]) for batch in batches)
    assert text_of(stream) == "".join(text for batch in batches for text in batch)


def test_a_reset_ends_the_stream_only_if_text_has_gone_out():
    chunker = Chunker(OPTIONS, "a", "m")
    assert text_of(chunker.chunks([delta(" "), RESET, delta("b")])) == "b"
    with pytest.raises(StreamReset):
        chunker.chunks([RESET])
