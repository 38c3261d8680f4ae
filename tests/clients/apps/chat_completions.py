"""The uses that `openai` and LiteLLM write alike, given their function that makes a completion."""

import json

from shared import CHAT, CHAT_TOOLS, TOOLS, get_weather, if_forced, user


def chat(create):
    return create(messages=user(CHAT)).choices[0].message.content


def stream(create):
    chunks = create(messages=user(CHAT), stream=True)
    return [chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices]


def tools(create):
    messages = user(TOOLS)
    first = create(messages=messages, tools=CHAT_TOOLS, **if_forced(tool_choice="required"))
    messages.append(message := first.choices[0].message)
    for call in message.tool_calls:
        result = get_weather(**json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return create(messages=messages, tools=CHAT_TOOLS).choices[0].message.content
