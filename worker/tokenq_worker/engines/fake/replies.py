"""Asks a test's script for a job's reply, and makes up what that leaves open."""

import asyncio
import json
from contextlib import closing
from pathlib import Path
from typing import Any

from tokenq_schemas.chat import Function
from tokenq_schemas.replies import Reply
from tokenq_schemas.requests import GenerationRequest, Request, given_salt, only_counts
from tokenq_worker.engines.fake.examples import example_of, fits, matching

DEFAULT_TEXT = "This is a reply from the fake engine."


async def ask(script: Path, job_id: str, request: Request) -> Reply | None:
    if only_counts(request):
        return None
    as_submitted = request.model_copy(update={"job_id": job_id, "cache_salt": given_salt(request)})
    question = as_submitted.model_dump_json(exclude_unset=True)
    reader, writer = await asyncio.open_unix_connection(script)
    with closing(writer):
        writer.write(f"{question}\n".encode())
        answer = await reader.read()
    return None if answer == b"null" else Reply.model_validate_json(answer)


def completed(reply: Reply, request: GenerationRequest) -> Reply:
    """With its text and calls as they are to be written."""
    if reply.text is not None:
        return reply
    if forced := [] if reply.tool_calls else _forced_functions(request):
        return reply.model_copy(update={"tool_calls": [_call(forced, reply.data)]})
    if reply.data is not None:
        return reply.model_copy(update={"text": _json(reply.data)})
    return reply if reply.tool_calls else reply.model_copy(update={"text": _text_for(request)})


def _forced_functions(request: GenerationRequest) -> list[Function]:
    """Those that the chat has not called come first, and then the last, so that a loop moves on."""
    functions, choice = [tool["function"] for tool in request.tools or ()], request.tool_choice
    if isinstance(choice, dict):
        return [one for one in functions if one["name"] == choice["function"]["name"]]
    if choice != "required":
        return []
    calls = (call for message in request.messages or () for call in message.get("tool_calls") or ())
    called = {call["function"]["name"] for call in calls}
    return [one for one in functions if one["name"] not in called] + functions[::-1]


def _call(functions: list[Function], data: Any) -> tuple[str, str]:
    schemas = [{"type": "object"} | (function.get("parameters") or {}) for function in functions]
    if data is None:
        return functions[0]["name"], _json(example_of(schemas[0]))
    fitting = (one for one, schema in zip(functions, schemas, strict=True) if fits(data, schema))
    return next(fitting, functions[0])["name"], _json(data)


def _text_for(request: GenerationRequest) -> str:
    constraint: Any = request.structured_outputs or request.response_format
    match constraint:
        case {"json": schema} | {"json_schema": {"schema": schema}}:
            return _json(example_of(schema))
        case {"json_object": True} | {"type": "json_object"}:
            return _json({"reply": DEFAULT_TEXT})
        case {"choice": [str(first), *_]}:
            return first
        case {"regex": pattern}:
            return matching(pattern)
    return DEFAULT_TEXT


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
