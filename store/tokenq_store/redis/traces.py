"""The stories of traced jobs that have ended; see traces.lua."""

from typing import Any, NamedTuple

from pydantic_core import from_json

from tokenq_schemas.results import JobInfo
from tokenq_store.redis.records import JobRecord
from tokenq_store.redis.scripts import Call, Operation


class Story(NamedTuple):
    trace: str
    job: JobInfo
    """Without its metadata, and without its error's message."""
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int


def take(most: int) -> Operation[list[Story]]:
    return [_story(text) for text in (yield Call("take_stories", most))]


def _story(text: str) -> Story:
    fields: dict[str, Any] = {name: value or None for name, value in from_json(text).items()}
    return Story(fields["trace"], JobRecord(fields["id"], 0, fields).info(), *fields["tokens"])
