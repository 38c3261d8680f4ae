import json

from openai import OpenAI
from shared import (
    ABOUT_TOOL,
    CHAT,
    MODEL,
    PARAMETERS,
    STRUCTURED,
    TOOLS,
    City,
    get_weather,
    if_forced,
)

api = OpenAI().responses


def chat():
    return api.create(model=MODEL, input=CHAT).output_text


def stream():
    with api.stream(model=MODEL, input=CHAT) as events:
        return [event.delta for event in events if event.type == "response.output_text.delta"]


def structured():
    return api.parse(model=MODEL, input=STRUCTURED, text_format=City).output_parsed.model_dump()


def tools():
    offered = [{"type": "function", "parameters": PARAMETERS, **ABOUT_TOOL}]
    first = api.create(model=MODEL, input=TOOLS, tools=offered, **if_forced(tool_choice="required"))
    results = [
        {
            "type": "function_call_output",
            "call_id": item.call_id,
            "output": get_weather(**json.loads(item.arguments)),
        }
        for item in first.output
        if item.type == "function_call"
    ]
    second = api.create(model=MODEL, previous_response_id=first.id, input=results, tools=offered)
    return second.output_text
