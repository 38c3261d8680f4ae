"""What clients and frameworks really send as a chat."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from tokenq_schemas.errors import InvalidRequest
from tokenq_schemas.openai.requests import ChatBody
from tokenq_schemas.requests import parse_request

USER = {"role": "user", "content": "Hi"}
SAID = {"role": "assistant", "content": "Hello."}
PART = {"type": "text", "text": "Hello."}
CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": '{"n":1}'}}
F, G = ({"type": "function", "function": {"name": name}} for name in "fg")
CACHED = {"cache_control": {"type": "ephemeral"}}
THOUGHT = SAID | {"content": [PART], "reasoning": "Hm."}


def read(**body):
    options, fields = ChatBody.read({"messages": [USER]} | body)
    return options.request(fields)


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        (USER | {"name": "", "tool_call_id": ""}, USER),
        (USER | {"id": 17, "opts": {"visible": True}}, USER),
        (SAID | {"provider_specific_fields": {"refusal": None}}, SAID),
        (SAID | {"reasoning_details": [{"type": "reasoning.text", "text": "Hm."}]}, SAID),
        (SAID | {"reasoning": {"id": "rs_1"}}, SAID),
        (SAID | {"reasoning_content": "Hm."}, SAID | {"reasoning": "Hm."}),
        (
            SAID | {"content": [PART | CACHED | {"id": "lc_1", "index": 0}]},
            SAID | {"content": [PART]},
        ),
        (SAID | {"content": ["Hello."]}, SAID | {"content": [PART]}),
        (
            SAID | {"content": [{"type": "refusal", "refusal": "Hello."}]},
            SAID | {"content": [PART]},
        ),
        (SAID | {"content": [{"type": "thinking", "thinking": "Hm."}, PART]}, THOUGHT),
        (SAID | {"content": [{"type": "reasoning", "reasoning": "Hm."}, PART]}, THOUGHT),
        (SAID | {"tool_calls": [CALL | {"index": 0, "extra": {}}]}, SAID | {"tool_calls": [CALL]}),
        (
            SAID | {"tool_calls": [{"id": "a", "function": {"name": "f", "arguments": {"n": 1}}}]},
            SAID | {"tool_calls": [CALL]},
        ),
    ],
)
def test_a_message_is_taken_as_meant_but_not_by_the_native_api(sent, meant):
    assert read(messages=[sent]).messages == [meant]
    with pytest.raises(ValidationError):
        parse_request({"messages": [sent]})


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ({"model": ""}, {}),
        ({"max_tokens": 3.0, "n": 2.0, "top_p": 1.0}, {"max_tokens": 3, "n": 2, "top_p": 1}),
        ({"max_completion_tokens": 3.0}, {"max_tokens": 3}),
        ({"structured_outputs": {"json": '{"a": 1}'}}, {"structured_outputs": {"json": {"a": 1}}}),
        ({"verbosity": "low", "prompt_cache_options": {"mode": "implicit"}}, {}),
        ({"prediction": {"type": "content", "content": "Hello."}}, {}),
        ({"service_tier": "fast"}, {"priority": "interactive"}),
        ({"service_tier": "ultrafast"}, {"priority": "interactive"}),
        ({"tools": [F | CACHED | {"function": {"name": "f", "x": 1}}]}, {"tools": [F]}),
        ({"tools": [F], "tool_choice": F | CACHED}, {"tools": [F], "tool_choice": F}),
        ({"tool_choice": "auto"}, {}),
    ],
)
def test_fields_are_taken_as_meant(sent, meant):
    assert read(**sent) == parse_request({"messages": [USER], "stream": False} | meant)


def allowing(*tools):
    return {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": list(tools)}}


def test_only_allowed_tools_are_offered():
    request = read(tools=[F, G], tool_choice=allowing(G))
    assert (request.tools, request.tool_choice) == ([G], "required")


@pytest.mark.parametrize(
    ("sent", "named"),
    [
        ({"temprature": 0}, "temprature"),
        ({"max_tokens": 3.5}, "max_tokens"),
        ({"structured_outputs": {"json": "{"}}, "structured_outputs.json: is not JSON"),
        ({"messages": [USER | {"content": [{"type": "input_audio"}]}]}, "audio"),
        ({"tools": [F], "tool_choice": allowing(G)}, "not in tools"),
        ({"tools": [F], "tool_choice": allowing({})}, "allowed_tools"),
    ],
)
def test_what_may_change_the_answer_is_still_refused(sent, named):
    with pytest.raises((ValidationError, InvalidRequest), match=named):
        read(**sent)


WORDS = st.sampled_from(
    [
        "role",
        "content",
        "type",
        "text",
        "thinking",
        "function",
        "name",
        "arguments",
        "tool_calls",
        "tools",
        "mode",
        "allowed_tools",
        "image_url",
        "user",
        "refusal",
    ]
)
ANYTHING = st.recursive(
    WORDS | st.none() | st.integers(), lambda x: st.lists(x) | st.dictionaries(WORDS, x)
)


@given(ANYTHING, ANYTHING)
def test_whatever_is_sent_is_taken_or_refused(a, b):
    for body in (
        {"messages": [USER | {"content": a, "tool_calls": b}, a]},
        {"tools": a, "tool_choice": b},
        {"tools": [F, a], "tool_choice": allowing(b)},
    ):
        with suppress(ValidationError, InvalidRequest):
            parse_request(read(**body).model_dump(exclude_unset=True))
