from functools import partial

import chat_completions
from openai import OpenAI
from shared import MODEL, STRUCTURED, City, user

api = OpenAI().chat.completions
create = partial(api.create, model=MODEL)

chat = partial(chat_completions.chat, create)
stream = partial(chat_completions.stream, create)
tools = partial(chat_completions.tools, create)


def structured():
    answer = api.parse(model=MODEL, messages=user(STRUCTURED), response_format=City)
    return answer.choices[0].message.parsed.model_dump()
