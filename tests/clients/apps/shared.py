"""What every app asks. Each `use_*.py` has a function for each of `USES`."""

from typing import Literal

from pydantic import BaseModel

USES = ("chat", "stream", "structured", "tools")
MODEL, FORCE = "", False

CHAT = "What is the capital of France?"
STRUCTURED = "Name the largest city of Norway."
TOOLS = "What is the weather in Oslo?"
WEATHER = "It is 12 degrees and dry."
CONTEXT = 4096
TOO_LONG = " word" * CONTEXT

called = []


class City(BaseModel):
    name: Literal["Oslo", "Bergen"]
    is_capital: bool


def get_weather(city: Literal["Oslo", "Bergen"]) -> str:
    """The weather in a city now."""
    called.append(city)
    return WEATHER


PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Oslo", "Bergen"]}},
    "required": ["city"],
}
ABOUT_TOOL = {"name": "get_weather", "description": get_weather.__doc__}
CHAT_TOOLS = [{"type": "function", "function": ABOUT_TOOL | {"parameters": PARAMETERS}}]


def user(text):
    return [{"role": "user", "content": text}]


def if_forced(**fields):
    return fields if FORCE else {}
