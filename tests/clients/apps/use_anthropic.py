from anthropic import Anthropic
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
    user,
)

api = Anthropic().messages
NEEDED = {"model": MODEL, "max_tokens": 1024}


def text_of(message):
    return "".join(block.text for block in message.content if block.type == "text")


def chat():
    return text_of(api.create(**NEEDED, messages=user(CHAT)))


def stream():
    with api.stream(**NEEDED, messages=user(CHAT)) as events:
        return list(events.text_stream)


def structured():
    answer = api.parse(**NEEDED, messages=user(STRUCTURED), output_format=City)
    return answer.parsed_output.model_dump()


def tools():
    messages, fields = user(TOOLS), NEEDED | {"tools": [ABOUT_TOOL | {"input_schema": PARAMETERS}]}
    first = api.create(**fields, messages=messages, **if_forced(tool_choice={"type": "any"}))
    results = [
        {"type": "tool_result", "tool_use_id": block.id, "content": get_weather(**block.input)}
        for block in first.content
        if block.type == "tool_use"
    ]
    messages += [{"role": "assistant", "content": first.content}, *user(results)]
    return text_of(api.create(**fields, messages=messages))
