from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types import shared
from openai.types.responses import Response, ServiceTier
from openai.types.responses import ResponseIncludable as Includable
from openai.types.responses.input_token_count_params import InputTokenCountParams
from openai.types.responses.response_create_params import ResponseCreateParamsBase
from pydantic import ValidationError

from tests.support.batch_files import result_of
from tokenq_schemas.errors import InvalidRequest
from tokenq_schemas.openai.response_shape import ResponseShape
from tokenq_schemas.openai.responses import Reasoning, ResponsesBody
from tokenq_schemas.requests import GenerationRequest

FUNCTION = {"name": "weather", "parameters": {"type": "object"}, "strict": True}
NAMED = {"name": "answer", "schema": {"type": "object"}, "strict": True}
LINK = {"type": "input_image", "image_url": "https://example.com/a.png"}
CALLS = [
    {"id": f"call_{n}", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    for n in range(2)
]
BODY = {
    "input": "Hi",
    "instructions": "Be brief",
    "max_output_tokens": 9,
    "metadata": {"k": "v"},
    "reasoning": {"effort": "low", "summary": "auto"},
    "text": {"format": {"type": "json_schema", **NAMED}},
    "tools": [{"type": "function", **FUNCTION}],
    "tool_choice": {"type": "function", "name": "weather"},
    "temperature": 0.5,
    "top_logprobs": 1,
    "background": False,
    "previous_response_id": None,
}


def request_of(**body):
    options, fields = ResponsesBody.read(body)
    return options.request(fields)


def shape_of(**body):
    return ResponseShape.of(ResponsesBody.read(body)[0], request_of(**body), 0)


def response_of(result, **body):
    return Response.model_validate(shape_of(**body).whole(result, "job"))


def test_a_request_becomes_a_chat():
    assert request_of(**BODY).model_dump(exclude_defaults=True) == {
        "messages": [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi"}],
        "max_tokens": 9,
        "metadata": {"k": "v"},
        "reasoning_effort": "low",
        "response_format": {"type": "json_schema", "json_schema": NAMED},
        "tools": [{"type": "function", "function": FUNCTION}],
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "temperature": 0.5,
        "logprobs": True,
        "top_logprobs": 1,
        "stream": False,
    }
    assert request_of(input="Hi", tools=[], tool_choice="auto", include=[]).tools is None


@pytest.mark.parametrize(("given", "strict"), [({}, True), ({"strict": False}, False)])
def test_a_tool_with_a_closed_schema_is_strict_unless_it_says_otherwise(given, strict):
    tool = {"type": "function", "name": "f", "parameters": {"additionalProperties": False}} | given
    assert request_of(input="Hi", tools=[tool]).tools[0]["function"]["strict"] is strict


def test_a_response_repeats_the_request_and_its_items_go_back_in_as_one_turn():
    calls = [call | {"index": at} for at, call in enumerate(CALLS)]
    result = result_of("Looking", "tool_calls", reasoning="Hm", tool_calls=calls)
    response = response_of(result, **BODY)
    assert (response.status, response.output_text) == ("completed", "Looking")
    assert (response.usage.input_tokens, response.usage.output_tokens) == (2, 1)
    repeated = response.model_dump(by_alias=True, exclude_none=True)
    for name in ("instructions", "max_output_tokens", "metadata", "text", "tools", "tool_choice"):
        assert repeated[name] == BODY[name]

    question = {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]}
    output = {"type": "function_call_output", "call_id": "call_0", "output": "Rain"}
    items = [question, *(item.model_dump() for item in response.output), output]
    assert request_of(input=items).messages == [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "reasoning": "Hm", "content": "Looking", "tool_calls": CALLS},
        {"role": "tool", "tool_call_id": "call_0", "content": "Rain"},
    ]


def test_an_image_becomes_a_part_of_the_chat():
    image = {"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "low"}
    content = [{"type": "input_text", "text": "What?", "id": "ignored"}, image]
    assert request_of(input=[{"role": "user", "content": content}]).messages[0]["content"] == [
        {"type": "text", "text": "What?"},
        {"type": "image_url", "image_url": {"url": image["image_url"]}},
    ]


def test_only_the_allowed_tools_are_shown():
    tools = [{"type": "function", "name": name, "defer_loading": False} for name in "fg"]
    allowed = {"type": "allowed_tools", "mode": "required", "tools": tools[1:]}
    request = request_of(input="Hi", tools=tools, tool_choice=allowed)
    assert request.tools == [{"type": "function", "function": {"name": "g"}}]
    assert request.tool_choice == "required"


def test_every_field_of_the_openai_package_is_known():
    refused = {"conversation", "prompt", "context_management", "moderation", "access_programs"}
    known = {"input", *ResponsesBody.model_fields, *GenerationRequest.model_fields}
    for params in (ResponseCreateParamsBase, InputTokenCountParams):
        assert params.__annotations__.keys() - known <= refused
    for name in refused:
        with pytest.raises(InvalidRequest, match=f"{name}: not supported"):
            request_of(input="Hi", **{name: {"some": "thing"}})
    assert shared.Reasoning.model_fields.keys() == Reasoning.model_fields.keys()
    for tier in get_args(get_args(ServiceTier)[0]):
        response_of(result_of("a"), input="Hi", service_tier=tier, include=[*get_args(Includable)])


def test_an_answer_that_ran_out_of_tokens_is_incomplete():
    response = response_of(result_of("Once", "length"), input="Hi")
    assert (response.status, response.output[0].status) == ("incomplete", "incomplete")
    assert response.incomplete_details.reason == "max_output_tokens"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"tools": [{"type": "web_search"}]}, "tools.0: tools of type 'web_search'"),
        ({"tool_choice": {"type": "file_search"}}, "tool_choice: tools of type 'file_search'"),
        ({"previous_response_id": "resp_1"}, "previous_response_id: not supported in a batch"),
        ({"background": True, "store": False}, "background: needs store=true"),
        ({"reasoning": {"experimental": {}}}, "reasoning.experimental"),
        ({"input": [{"role": "user", "content": [{"type": "input_file"}]}]}, "'input_file'"),
        ({"background": True}, "background: not supported in a batch"),
        ({"input": [{"type": "item_reference", "id": "a"}]}, "input.0: .* 'item_reference'"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "'input_image'"),
        ({"input": [{"role": "user", "content": None}]}, "input.0.content: must be text"),
        ({"input": [{"role": "user", "content": [LINK]}]}, "^input.0.content.0.image_url: must"),
        *(({name: "a" * 513}, name) for name in ("user", "safety_identifier", "prompt_cache_key")),
        ({"input": []}, "input: is empty"),
        ({"max_output_token": 1}, "max_output_token"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(body, message):
    with pytest.raises((InvalidRequest, ValidationError), match=message):
        shape_of(**{"input": "Hi"} | body)


WORDS = st.sampled_from(
    [
        "type",
        "role",
        "content",
        "text",
        "message",
        "user",
        "assistant",
        "function",
        "function_call",
        "function_call_output",
        "reasoning",
        "summary",
        "input_text",
        "name",
        "arguments",
        "call_id",
        "output",
        "format",
        "json_schema",
    ]
)
JSON = st.recursive(
    st.none() | st.integers(0, 1) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=10,
)


@settings(max_examples=200)
@given(st.dictionaries(st.sampled_from(["input", "tools", "tool_choice", "text"]), JSON))
def test_any_body_is_refused_or_gives_a_valid_response(body):
    try:
        shape = shape_of(**{"input": "Hi"} | body)
    except (InvalidRequest, ValidationError):
        return
    assert Response.model_validate(shape.whole(result_of("a"), "job")).output_text == "a"
