import json
from functools import partial

import chat_completions
import litellm
from shared import MODEL, STRUCTURED, TOO_LONG, City, user

create = partial(litellm.completion, model=f"openai/{MODEL}")

chat = partial(chat_completions.chat, create)
stream = partial(chat_completions.stream, create)
tools = partial(chat_completions.tools, create)


def structured():
    answer = create(messages=user(STRUCTURED), response_format=City)
    return json.loads(answer.choices[0].message.content)


def overflow():
    try:
        create(messages=user(TOO_LONG))
    except litellm.ContextWindowExceededError:
        return "recognised"
