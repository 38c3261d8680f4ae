import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.batch_files import result_of
from tests.support.responses import events_in, kinds_of, text_in
from tokenq.gateway.errors import ApiError
from tokenq.gateway.responses.events import ResponseEvents
from tokenq.replay import numbered
from tokenq_schemas.errors import StreamReset
from tokenq_schemas.folding import fold
from tokenq_schemas.openai.response_shape import ResponseShape
from tokenq_schemas.openai.responses import ResponsesBody

OPTIONS, FIELDS = ResponsesBody.read({"input": "Hi"})
SHAPE = ResponseShape.of(OPTIONS, OPTIONS.request(FIELDS), 0)
PIECES = st.sampled_from(["text", '%d"\n', " ", "", "reasoning", "call"])


def log_of(pieces):
    deltas = []
    for at, piece in enumerate(pieces):
        delta = {"type": "delta", "index": 0, "text": "", "token_ids": [1]}
        if piece == "call":
            call = {"index": at, "id": f"c{at}", "function": {"name": "f", "arguments": "{"}}
            deltas.append(delta | {"tool_calls": [call]})
            delta["tool_calls"] = [{"index": at, "function": {"arguments": "}"}}]
        else:
            delta["reasoning" if piece == "reasoning" else "text"] = piece
        deltas.append(delta)
    [choice] = fold(deltas)
    log = numbered(
        "job", [{"type": "started"}, *deltas, {"type": "done", "status": "completed"}], 1
    )
    return log, result_of(choice.pop("text"), **choice)


def read(written):
    return list(events_in(written.decode().split("\n")))


def stream(log, result, after=-1, batch=100):
    events = ResponseEvents(SHAPE, "job", "model", after)
    written = [events.chunks(log[at : at + batch]) for at in range(0, len(log), batch)]
    return read(b"".join(written) + events.closing(result))


@given(st.lists(PIECES, min_size=1, max_size=8), st.integers(0, 40), st.integers(1, 4))
def test_a_resumed_stream_is_the_rest_of_the_whole_one(pieces, after, batch):
    log, result = log_of(pieces)
    whole = stream(log, result)
    assert [event["sequence_number"] for event in whole] == list(range(len(whole)))
    assert stream(log, result, after, batch) == whole[after + 1 :]

    output = whole[-1]["response"]["output"]
    assert output == [e["item"] for e in whole if e["type"] == "response.output_item.done"]
    assert len({item["id"] for item in output}) == len(output)
    retrieved = SHAPE.whole(result, "job")["output"]
    assert {item["id"] for item in retrieved} <= {item["id"] for item in output}
    assert text_in(whole).rstrip() == result.text.rstrip()
    for item in output:
        told = "".join(e["delta"] for e in whole if "delta" in e and e["item_id"] == item["id"])
        assert told == (item.get("arguments") or item["content"][0]["text"])


def test_an_error_takes_no_number_from_the_log():
    log, _ = log_of(["text"])
    events = ResponseEvents(SHAPE, "job", "model", -1)
    sent = read(events.chunks(log[:2]) + events.failure(ApiError(503, "unavailable", "later")))
    assert kinds_of(sent)[-2:] == ["output_text.delta", "error"]
    assert sent[-1]["sequence_number"] == sent[-2]["sequence_number"]


def test_only_a_reset_that_takes_output_back_ends_the_stream():
    [reset] = numbered("job", [{"type": "reset", "index": 0}], 3)
    log, result = log_of(["text"])
    assert stream([log[0], log_of([" "])[0][1], reset, *log[1:]], result) == stream(log, result)
    with pytest.raises(StreamReset):
        stream([*log[:2], reset], result)
