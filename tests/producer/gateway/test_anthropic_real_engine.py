"""Anthropic's client against real vLLM."""

from typing import Literal

import anthropic
import pytest
from pydantic import BaseModel

from harness.gateway import Gateway
from harness.models import CHAT_MODEL, CONTEXT

GREEDY = {"model": CHAT_MODEL, "max_tokens": 4096, "extra_body": {"temperature": 0}}
CHAT = [{"role": "user", "content": "What is the capital of France?"}]


class Capital(BaseModel):
    city: Literal["Paris", "Rome"]


@pytest.fixture(scope="module")
def real(real_stack):
    gateway = Gateway(real_stack, api_keys="key", keep_alive=60)
    yield gateway.anthropic("key").messages
    gateway.kill()


@pytest.fixture(params=["whole", "streamed"])
def create(request, real):
    def streamed(**fields):
        with real.stream(**fields) as stream:
            return stream.get_final_message()

    return lambda **fields: (real.create if request.param == "whole" else streamed)(
        **GREEDY | fields
    )


def test_an_answer_ends_by_itself_though_max_tokens_is_over_the_context(create):
    answer = create(messages=CHAT, system="Answer in one word.")
    assert "Paris" in answer.content[0].text
    assert (answer.stop_reason, answer.stop_sequence) == ("end_turn", None)


def test_a_prefill_is_continued_up_to_a_stop_sequence(create):
    chat = [{"role": "user", "content": "Count."}, {"role": "assistant", "content": "1, 2, 3, 4,"}]
    answer = create(messages=chat, stop_sequences=["x", "7"])
    assert answer.content[0].text == " 5, 6, "
    assert (answer.stop_reason, answer.stop_sequence) == ("stop_sequence", "7")


def test_structured_output(real):
    answer = real.parse(messages=CHAT, output_format=Capital, **GREEDY)
    assert answer.parsed_output == Capital(city="Paris")


def test_a_forced_call_goes_back_into_the_chat(create):
    tools = [{"name": "capital", "input_schema": Capital.model_json_schema()}]
    named = {"type": "tool", "name": "capital", "disable_parallel_tool_use": True}
    answer = create(messages=CHAT, tools=tools, tool_choice=named, max_tokens=100)
    [call] = answer.content
    assert (answer.stop_reason, call.name, call.input["city"]) == ("tool_use", "capital", "Paris")
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "Right."}
    chat = [*CHAT, answer.to_param(), {"role": "user", "content": [result]}]
    assert create(messages=chat, tools=tools, max_tokens=2).stop_reason == "max_tokens"


def test_a_count_is_the_prompt_and_the_billing_header_leaves_it_cached(real):
    def prompt(number):
        texts = f"x-anthropic-billing-header: cch={number};", "Be brief. " * 60
        return {"system": [{"type": "text", "text": text} for text in texts], "messages": CHAT}

    count = real.count_tokens(model=CHAT_MODEL, **prompt(0)).input_tokens
    first, second = (real.create(**GREEDY | {"max_tokens": 1}, **prompt(n)).usage for n in (1, 2))
    assert first.input_tokens == count == second.input_tokens + second.cache_read_input_tokens
    assert second.cache_read_input_tokens >= 128


def test_a_full_context_ends_the_answer_and_a_longer_prompt_is_refused_but_counted(real):
    def chat(words):
        return [{"role": "user", "content": " a" * words}]

    template = real.count_tokens(model=CHAT_MODEL, messages=chat(CONTEXT)).input_tokens - CONTEXT
    answer = real.create(
        messages=chat(CONTEXT - template - 3), **GREEDY | {"extra_body": {"ignore_eos": True}}
    )
    assert (answer.stop_reason, answer.usage.output_tokens) == ("model_context_window_exceeded", 3)
    with pytest.raises(anthropic.BadRequestError, match=f"{CONTEXT} tokens .* prompt is too long"):
        real.create(messages=chat(CONTEXT - template), stream=True, **GREEDY)
