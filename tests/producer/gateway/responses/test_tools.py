"""Reasoning, tools and structured output through the `openai` package's helpers."""

import asyncio

import openai
import pytest
from pydantic import BaseModel

from tests.support.responses import checked


class Weather(BaseModel):
    city: str


TOOLS = [openai.pydantic_function_tool(Weather)]


@pytest.fixture
def client(fake):
    with openai.OpenAI(base_url=f"{fake.url}/v1", api_key="unused", max_retries=0) as client:
        yield client


@pytest.mark.parametrize("history", ["previous_response_id", "items", "references"])
def test_a_tool_loop(fake, client, history):
    calls = [("Weather", {"city": "Oslo"}), ("Weather", {"city": "Rome"})]
    fake.reply("Let me look", reasoning="Two cities", tool_calls=calls)
    fake.reply("Rain")
    question = {"role": "user", "content": "Weather?"}
    with client.responses.stream(model=fake.model, input=[question], tools=TOOLS) as stream:
        first = stream.get_final_response()
    reasoning, _, *made = first.output
    assert (reasoning.content[0].text, first.output_text) == ("Two cities", "Let me look")
    assert [call.parsed_arguments.city for call in made] == ["Oslo", "Rome"]
    assert 0 < first.usage.output_tokens_details.reasoning_tokens < first.usage.output_tokens
    stored = checked(client.responses.retrieve(first.id))
    assert [item.id for item in stored.output] == [item.id for item in first.output]

    results = [{"type": "function_call_output", "call_id": c.call_id, "output": "?"} for c in made]
    references = [{"type": "item_reference", "id": item.id} for item in first.output]
    fields = {
        "previous_response_id": {"input": results, "previous_response_id": first.id},
        "items": {"input": [question, *first.output, *results]},
        "references": {"input": [question, *references, *results]},
    }
    second = checked(client.responses.create(model=fake.model, tools=TOOLS, **fields[history]))
    assert (second.status, second.output_text) == ("completed", "Rain")
    asked, turn, *answers = fake.submitted[-1].messages
    assert (asked, turn["reasoning"], turn["content"]) == (question, "Two cities", "Let me look")
    assert [c["id"] for c in turn["tool_calls"]] == [a["tool_call_id"] for a in answers]


def test_structured_output_is_parsed_by_both_clients(fake, client):
    fake.reply(oslo := Weather(city="Oslo"), times=4)
    fields = {"model": fake.model, "input": "Where?", "text_format": Weather}
    assert client.responses.parse(**fields).output_parsed == oslo
    with client.responses.stream(**fields) as stream:
        assert stream.get_final_response().output_parsed == oslo

    async def both():
        api = openai.AsyncOpenAI(base_url=client.base_url, api_key="unused")
        async with api, api.responses.stream(**fields) as stream:
            return [await stream.get_final_response(), await api.responses.parse(**fields)]

    assert [response.output_parsed for response in asyncio.run(both())] == [oslo, oslo]
    assert fake.submitted[0].response_format["json_schema"]["name"] == "Weather"
