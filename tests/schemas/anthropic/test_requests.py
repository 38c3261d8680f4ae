"""Anthropic's requests as tokenq's."""

import json
import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from tokenq_schemas.anthropic.requests import CountTokensBody, MessagesBody
from tokenq_schemas.errors import InvalidRequest, describe

HI = {"role": "user", "content": "Hi"}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOL = {"name": "weather", "input_schema": SCHEMA}
USE = {"type": "tool_use", "id": "a", "name": "weather", "input": {"city": "Tromsø"}}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "QUJD"}}
PICTURE = {"type": "image_url", "image_url": {"url": "QUJD"}}
CACHED = {"cache_control": {"type": "ephemeral"}}


def text(words):
    return {"type": "text", "text": words}


def turn(role, *blocks):
    return {"role": role, "content": list(blocks)}


def read(*turns, body=MessagesBody, **fields):
    options, rest = body.read({"messages": list(turns or [HI]), "max_tokens": 5} | fields)
    return options.request(rest)


def test_claude_codes_requests_differ_in_nothing_that_the_model_reads():
    def request(number, *turns):
        billing = text(f"x-anthropic-billing-header: cc_version=2.1; cch={number};")
        system = [billing, text("Be brief."), text("Be kind.") | CACHED]
        edits = {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}
        return read(*turns, system=system, metadata={"user_id": "u"}, context_management=edits)

    first = request(1, turn("user", text("Hi") | CACHED))
    assert first == request(2, HI)
    assert first.messages == [{"role": "system", "content": "Be brief.\nBe kind."}, HI]
    assert read(system="x-anthropic-billing-header: cch=3;\n\nBe brief.\nBe kind.") == first


def test_a_tool_loop():
    thinking = {"type": "thinking", "thinking": "Look.", "signature": "x"}
    hidden = {"type": "redacted_thinking", "data": "x"}
    results = [
        {"type": "tool_result", "tool_use_id": "a", "content": [text("Rain"), IMAGE]},
        {"type": "tool_result", "tool_use_id": "b", "content": "No city", "is_error": True},
        {"type": "tool_result", "tool_use_id": "c"},
    ]
    request = read(
        HI,
        turn("assistant", thinking, hidden, text("Well."), USE | {"caller": None}),
        turn("user", *results, text("So?")),
        tools=[TOOL | CACHED | {"type": "custom", "strict": True}],
    )
    function = {"name": "weather", "arguments": '{"city": "Tromsø"}'}
    call = {"id": "a", "type": "function", "function": function}
    assert request.messages == [
        HI,
        {"role": "assistant", "content": "Well.", "reasoning": "Look.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "Rain"},
        {"role": "tool", "tool_call_id": "b", "content": "Error: No city"},
        {"role": "tool", "tool_call_id": "c", "content": ""},
        {"role": "user", "content": [PICTURE, text("So?")]},
    ]
    offered = {"name": "weather", "parameters": SCHEMA, "strict": True}
    assert request.tools == [{"type": "function", "function": offered}]


def test_turns_alternate_after_one_system_message():
    note = {"role": "system", "content": "Note."}
    assert read(note, HI, HI, note, system="First.").messages == [
        {"role": "system", "content": "First.\nNote."},
        {"role": "user", "content": "Hi\nHi\nNote."},
    ]


def test_documents_and_search_results_are_text():
    source = {"type": "text", "media_type": "text/plain", "data": "Body"}
    document = {"type": "document", "source": source, "title": "Title"}
    found = {"type": "search_result", "title": "T", "source": "S", "content": [text("C")]}
    assert read(turn("user", document, found)).messages[0]["content"] == "Title\nBody\nT\nS\nC"


@pytest.mark.parametrize(
    ("last", "continued"), [([text("It is")], True), ([text("")], False), ([text("A"), USE], False)]
)
def test_a_last_assistant_turn_is_continued(last, continued):
    request = read(HI, turn("assistant", *last))
    assert request.continue_final_message is continued
    assert request.add_generation_prompt is not continued
    assert not read(HI, turn("assistant", *last), HI | {"content": ""}).continue_final_message


@pytest.mark.parametrize(
    ("fields", "name", "value"),
    [
        ({"stop_sequences": ["\n"]}, "stop", ["\n"]),
        ({"top_k": 5.0}, "top_k", 5),
        ({"priority": "batch", "service_tier": "standard_only"}, "priority", "batch"),
        ({"mcp_servers": [], "tools": [], "tool_choice": {"type": "auto"}}, "tool_choice", None),
        ({"tools": [TOOL], "tool_choice": {"type": "any"}}, "tool_choice", "required"),
        ({"tools": [TOOL], "tool_choice": {"type": "none"}}, "tool_choice", "none"),
        (
            {"tools": [TOOL], "tool_choice": {"type": "tool", "name": "weather"}},
            "tool_choice",
            {"type": "function", "function": {"name": "weather"}},
        ),
        (
            {"tools": [TOOL], "tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
            "parallel_tool_calls",
            False,
        ),
        ({"thinking": {"type": "adaptive"}}, "reasoning_effort", None),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, "reasoning_effort", "low"),
        ({"thinking": {"type": "enabled", "budget_tokens": 31_999}}, "reasoning_effort", "high"),
        ({"output_config": {"effort": "max"}}, "reasoning_effort", "max"),
        (
            {"thinking": {"type": "disabled"}, "output_config": {"effort": "max"}},
            "reasoning_effort",
            "none",
        ),
    ],
)
def test_fields(fields, name, value):
    assert getattr(read(**fields), name) == value


def test_a_schema_is_taken_from_either_place():
    form = {"type": "json_schema", "schema": SCHEMA}
    request = read(output_config={"format": form})
    assert request.response_format["json_schema"]["schema"] == SCHEMA
    assert read(output_format=form) == request


def test_a_count_has_the_prompt_of_the_message():
    count, message = (read(body=body, tools=[TOOL]) for body in (CountTokensBody, MessagesBody))
    assert (count.count_only, message.count_only) == (True, False)
    assert (count.messages, count.tools) == (message.messages, message.tools)


def saying(*blocks):
    return {"messages": [HI, turn("user", *blocks)]}


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"max_tokens": None}, "max_tokens: Field required"),
        ({"temprature": 0}, "temprature: unknown field"),
        ({"n": 2}, "n: not a field"),
        ({"messages": [HI | {"content": ""}], "system": "A"}, "messages: has no content"),
        ({"tools": [{"type": "web_search_20250305"}]}, "tools.0: the type 'web_search_20250305'"),
        ({"mcp_servers": [{"name": "a"}]}, "mcp_servers: not supported"),
        ({"tools": [TOOL], "tool_choice": {"type": "tool"}}, "tool_choice: needs the name"),
        ({"tool_choice": {"type": "any"}}, "tool_choice needs tools"),
        (saying({"type": "server_tool_use"}), "messages.1.content.0: Input tag 'server_tool_use'"),
        (saying(USE), "messages.1: a user turn cannot hold tool_use"),
        (saying(IMAGE | {"source": {"type": "url"}}), "nothing is fetched"),
        (saying({"type": "document", "source": {"type": "base64"}}), "send the document's text"),
    ],
)
def test_refusals_name_their_cause(fields, said):
    with pytest.raises((ValidationError, InvalidRequest)) as caught:
        read(**fields)
    error = caught.value
    assert said in (describe(error) if isinstance(error, ValidationError) else str(error))


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": [{}] * 100_000},
        {"tools": [{}] * 100_000},
        {"system": [0] * 100_000},
        saying(*[{}] * 100_000),
        saying(text("a") | dict.fromkeys(map(str, range(100_000)))),
    ],
)
def test_a_flood_takes_memory_near_its_size(fields):
    read()
    size = len(json.dumps(fields))
    tracemalloc.start()
    try:
        with suppress(ValidationError):
            read(**fields)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 3 * size


BLOCKS = st.sampled_from(
    [text(""), text("a"), IMAGE, {"type": "thinking"}, {"type": "tool_reference", "tool_name": "a"}]
)
RESULTS = st.just({"type": "tool_result", "tool_use_id": "a"})
TURNS = st.one_of(
    st.builds(turn, st.just("user"), BLOCKS | RESULTS, BLOCKS),
    st.builds(turn, st.just("assistant"), BLOCKS, BLOCKS | st.just(USE)),
    st.builds(turn, st.just("system"), BLOCKS),
)


@given(st.lists(TURNS), TURNS)
def test_a_chat_is_the_start_of_its_next_turn(turns, more):
    before, after = read(HI, *turns).messages, read(HI, *turns, HI, more).messages
    assert after[: len(before) - 1] == before[:-1]
    assert "system" not in [message["role"] for message in after]
