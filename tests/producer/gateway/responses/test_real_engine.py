from typing import Literal

import openai
import pytest
from pydantic import BaseModel

from harness.gateway import Gateway
from harness.models import CHAT_MODEL, CONTEXT
from tests.support.responses import checked

GREEDY = {"model": CHAT_MODEL, "temperature": 0, "max_output_tokens": 100}
QUESTION = "What is the capital of France?"


class Capital(BaseModel):
    """Name a capital."""

    city: Literal["Paris", "Rome"]


@pytest.fixture(scope="module")
def real(real_stack):
    archiver, gateway = real_stack.archiver(), Gateway(real_stack)
    yield gateway.openai()
    gateway.kill()
    archiver.stop(30)
    real_stack.client.forget_archive()  # other tests share the stack


@pytest.mark.parametrize("role", ["system", "developer"])
def test_a_response_is_the_chat_that_it_stands_for(real, role):
    fields = GREEDY | {"max_output_tokens": 10}
    question = {"role": "user", "content": QUESTION}
    items = [{"role": role, "content": "Be brief."}, question]
    events = list(real.responses.create(input=items, background=True, stream=True, **fields))
    response = checked(events[-1].response)
    messages = [{"role": "system", "content": "Be brief."}, question]
    fields["max_tokens"] = fields.pop("max_output_tokens")
    chat = real.chat.completions.create(messages=messages, **fields)
    assert response.output_text == chat.choices[0].message.content
    assert response.usage.input_tokens == chat.usage.prompt_tokens
    assert list(real.responses.retrieve(response.id, stream=True, starting_after=5)) == events[6:]


def test_structured_output_and_a_tool_loop(real):
    parsed = real.responses.parse(input=QUESTION, text_format=Capital, **GREEDY)
    assert parsed.output_parsed == Capital(city="Paris")

    fields = {"tools": [openai.pydantic_function_tool(Capital)], **GREEDY}
    named = {"type": "function", "name": "Capital"}
    with real.responses.stream(input=QUESTION, tool_choice=named, **fields) as stream:
        first = stream.get_final_response()
    [call] = first.output
    assert call.parsed_arguments == Capital(city="Paris")
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Right."}
    fields["max_output_tokens"] = 2
    second = real.responses.create(input=[result], previous_response_id=first.id, **fields)
    assert second.usage.input_tokens > first.usage.input_tokens
    del fields["temperature"], fields["max_output_tokens"]
    counted = real.responses.input_tokens.count(
        input=[result], previous_response_id=first.id, **fields
    )
    assert counted.input_tokens == second.usage.input_tokens


def test_a_prompt_over_the_context_is_refused_or_cut_with_room_to_answer(real):
    fields = {"model": CHAT_MODEL, "input": " word" * CONTEXT + QUESTION, "temperature": 0}
    with pytest.raises(openai.BadRequestError) as caught:
        real.responses.create(**fields)
    assert caught.value.code == "context_length_exceeded"
    cut = real.responses.create(truncation="auto", max_output_tokens=4, **fields)
    assert cut.usage.input_tokens == CONTEXT - 4
    open_ended = real.responses.create(truncation="auto", extra_body={"stop": " "}, **fields)
    assert open_ended.usage.input_tokens == CONTEXT * 3 // 4
