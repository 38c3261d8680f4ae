"""OpenAI's clients against real vLLM."""

import json
from typing import Literal

import openai
import pytest
from pydantic import BaseModel

from harness.gateway import Gateway
from harness.models import CHAT_MODEL, CONTEXT

GREEDY = {"model": CHAT_MODEL, "temperature": 0}
CHAT = [{"role": "user", "content": "What is the capital of France?"}]


class Capital(BaseModel):
    """Name a capital."""

    city: Literal["Paris", "Rome"]


@pytest.fixture(scope="module")
def real(real_stack):
    gateway = Gateway(real_stack, api_keys="key", keep_alive=60)
    yield gateway.openai("key")
    gateway.kill()


def test_a_streamed_chat_is_the_whole_one(real):
    fields = {"messages": CHAT, "max_tokens": 10, **GREEDY}
    whole = real.chat.completions.create(**fields, extra_body={"return_token_ids": True})
    with real.chat.completions.stream(**fields, stream_options={"include_usage": True}) as stream:
        joined = stream.until_done().current_completion_snapshot
    assert joined.choices[0].message.content == whole.choices[0].message.content
    assert "Paris" in whole.choices[0].message.content
    assert joined.usage.prompt_tokens == whole.usage.prompt_tokens
    assert joined.usage.completion_tokens == len(whole.choices[0].token_ids)


def test_a_stream_says_which_stop_string_ended_it(real):
    stream = real.completions.create(prompt="1, 2, 3, 4,", stop=["7"], stream=True, **GREEDY)
    pieces = [chunk.choices[0] for chunk in stream]
    assert "".join(piece.text for piece in pieces) == " 5, 6, "
    assert [(p.finish_reason, p.stop_reason) for p in pieces if p.finish_reason] == [("stop", "7")]


def test_a_streamed_prompt_that_cannot_fit_is_a_400(real):
    with pytest.raises(openai.BadRequestError, match=str(CONTEXT)):
        real.completions.create(prompt=[5] * (CONTEXT + 1), stream=True, **GREEDY)


def test_structured_output_and_a_tool_call_that_goes_back_into_the_chat(real):
    fields = {"max_tokens": 100, **GREEDY}
    parsed = real.chat.completions.parse(messages=CHAT, response_format=Capital, **fields)
    assert parsed.choices[0].message.parsed == Capital(city="Paris")

    tools = [openai.pydantic_function_tool(Capital)]
    named = {"type": "function", "function": {"name": "Capital"}}
    with real.chat.completions.stream(messages=CHAT, tools=tools, tool_choice=named, **fields) as s:
        message = s.get_final_completion().choices[0].message
    [call] = message.tool_calls
    assert json.loads(call.function.arguments) == {"city": "Paris"}
    reply = {"role": "tool", "tool_call_id": call.id, "content": "Right."}
    answer = real.chat.completions.create(messages=[*CHAT, message, reply], max_tokens=2, **GREEDY)
    assert answer.usage.completion_tokens == 2


def test_langchain_gets_structured_output(real):
    from langchain_core.exceptions import ContextOverflowError
    from langchain_openai import ChatOpenAI

    chat = ChatOpenAI(base_url=str(real.base_url), api_key="key", max_tokens=100, **GREEDY)
    for method in ("json_schema", "function_calling"):
        structured = chat.with_structured_output(Capital, method=method, strict=True)
        assert structured.invoke(CHAT).city == "Paris"
    loose = chat.with_structured_output(Capital, method="function_calling")
    assert loose.invoke(CHAT).city == "Paris"
    with pytest.raises(ContextOverflowError):
        chat.invoke(" word" * CONTEXT)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("words", [CONTEXT, 50_000, 500_000])
def test_a_chat_over_the_context_is_known_as_such(real, words, stream):
    long = [{"role": "user", "content": " word" * words}]
    said = f"This model's maximum context length is {CONTEXT} tokens"
    with pytest.raises(openai.BadRequestError, match=said) as caught:
        real.chat.completions.create(messages=long, stream=stream, **GREEDY)
    assert (caught.value.code, caught.value.param) == ("context_length_exceeded", "messages")
    assert real.models.retrieve(CHAT_MODEL).max_model_len == CONTEXT
