"""Reads the Responses API, checking all against the types of the `openai` package."""

import json

from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

_EVENT = TypeAdapter(ResponseStreamEvent)


def events_in(lines):
    for line in lines:
        if line.startswith("event: "):
            name = line[7:]
        elif line.startswith("data: "):
            event = json.loads(line[6:])
            assert _EVENT.validate_python(event).type == name
            yield event


def streamed(http, response_id=None, **fields):
    """The events of a new response, or of a stored one."""
    if response_id:
        asking = http.stream("GET", f"/v1/responses/{response_id}", params={"stream": 1} | fields)
    else:
        asking = http.stream("POST", "/v1/responses", json={"model": "", "stream": True} | fields)
    with asking as reply:
        assert reply.status_code == 200, reply.read()
        yield from events_in(reply.iter_lines())


def checked(response):
    """The client builds its objects without validating them."""
    return Response.model_validate(response.to_dict())


def text_in(events):
    return "".join(e["delta"] for e in events if e["type"] == "response.output_text.delta")


def kinds_of(events):
    """With each run of one kind as one."""
    kinds = [event["type"].removeprefix("response.") for event in events]
    return [kind for kind, before in zip(kinds, [None, *kinds], strict=False) if kind != before]
