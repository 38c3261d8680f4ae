"""Whatever stands in any place of a body, its route reads it or refuses it in a few words."""

from copy import deepcopy

import pytest
from pydantic import ValidationError
from pydantic_core import to_json

from tokenq_schemas.anthropic.requests import MessagesBody
from tokenq_schemas.errors import InvalidRequest, describe
from tokenq_schemas.openai.requests import ChatBody
from tokenq_schemas.openai.response_shape import ResponseShape
from tokenq_schemas.openai.responses import ResponsesBody
from tokenq_schemas.requests import stored_json

VALUES = [None, True, -1, 10**400, 1e300, float("nan"), "", "é" * 5000, [], [[]], [{}], {}]
SCHEMA = {"type": "object"}
TEXT, NAMED = {"type": "text", "text": "a"}, {"type": "function", "function": {"name": "f"}}
COMMON = {"model": "m", "temperature": 1, "priority": 0, "timeout": 9, "stream": True}
CHAT = COMMON | {
    "messages": [
        {"role": "user", "content": [TEXT, {"type": "image_url", "image_url": {"url": "AA"}}]},
        {
            "role": "assistant",
            "content": [{"type": "thinking", "thinking": "a"}, {"type": "refusal", "refusal": "a"}],
            "reasoning_content": "a",
            "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": {"a": 1}}}],
        },
        {"role": "tool", "tool_call_id": "c", "name": "f", "content": "a"},
    ],
    "tools": [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}],
    "tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [NAMED]}},
    "structured_outputs": {"json": "{}"},
}
RESPONSE = COMMON | {
    "input": [
        {"role": "user", "content": [{"type": "input_image", "image_url": "AA", "detail": "low"}]},
        {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": "a"}]},
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "a"},
    ],
    "tools": [{"type": "function", "name": "f", "parameters": SCHEMA, "strict": True}],
    "tool_choice": {
        "type": "allowed_tools",
        "mode": "auto",
        "tools": [{"type": "function", "name": "f"}],
    },
    "text": {"format": {"type": "json_schema", "name": "n", "schema": SCHEMA}},
    "reasoning": {"effort": "low"},
    "top_logprobs": 1,
    "prompt_cache_options": {"prewarm": False},
}
MESSAGE = COMMON | {
    "max_tokens": 9,
    "system": [TEXT],
    "messages": [
        {
            "role": "user",
            "content": [
                {"type": "image", "source": {"type": "base64", "data": "AA"}},
                {"type": "document", "source": {"type": "text", "data": "a"}, "title": "a"},
            ],
        },
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "a"},
                {"type": "tool_use", "id": "c", "name": "f", "input": {"a": 1}},
            ],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "c", "content": [TEXT]}],
        },
    ],
    "tools": [{"type": "custom", "name": "f", "input_schema": SCHEMA}],
    "tool_choice": {"type": "tool", "name": "f"},
    "thinking": {"type": "enabled", "budget_tokens": 9},
    "output_config": {"effort": "low"},
}


def variants(sent):
    places = sent if isinstance(sent, dict) else range(len(sent)) if isinstance(sent, list) else ()
    for place in places:
        for value in (*VALUES, *variants(sent[place])):
            changed = sent.copy()
            changed[place] = value
            yield changed


def read(dialect, body):
    options, fields = dialect.read(deepcopy(body))
    stored_json(request := options.request(fields))
    if dialect is ResponsesBody:
        to_json(ResponseShape.of(options, request, 0).settings)


@pytest.mark.parametrize(
    ("dialect", "body"), [(ChatBody, CHAT), (ResponsesBody, RESPONSE), (MessagesBody, MESSAGE)]
)
def test_no_value_breaks_a_translation(dialect, body):
    read(dialect, body)
    refusals = []
    for changed in variants(body):
        try:
            read(dialect, changed)
        except (ValidationError, InvalidRequest) as error:
            refusals.append(describe(error) if isinstance(error, ValidationError) else str(error))
    assert len(refusals) > 100
    assert max(map(len, refusals)) <= 1000
