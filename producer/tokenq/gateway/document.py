"""The OpenAPI document. Routes parse their own bodies, so their schemas are added here."""

from typing import Any

from fastapi import FastAPI
from pydantic.json_schema import models_json_schema

from tokenq.gateway.errors import documented
from tokenq_schemas.anthropic.requests import CountTokensBody, MessagesBody
from tokenq_schemas.openai.batches import NewBatch
from tokenq_schemas.openai.requests import DIALECTS
from tokenq_schemas.openai.responses import ResponsesBody
from tokenq_schemas.requests import REQUESTS

BODIES = (*DIALECTS, ResponsesBody, MessagesBody, CountTokensBody)
_JSON_OBJECT = {"application/json": {"schema": {"type": "object"}}}

_REFERENCE = "#/components/schemas/{model}"
_EVENT = {"type": "object", "properties": {"id": {"type": "string"}, "data": {"type": "string"}}}
EVENT_STREAM = {"text/event-stream": {"schema": _EVENT}}

RUNS_A_JOB = documented(404, 409, 413, 415, 429, 500, 504)
"""For the `responses` of a route that waits for a job. The next two are its kinds of answer."""
WHOLE: dict[int | str, dict[str, Any]] = {200: {"content": _JSON_OBJECT}}
WHOLE_OR_STREAM: dict[int | str, dict[str, Any]] = {200: {"content": _JSON_OBJECT | EVENT_STREAM}}


def takes(*schemas: str) -> dict[str, Any]:
    """For a route's `openapi_extra`: its body is one of these."""
    options = [{"$ref": _REFERENCE.format(model=name)} for name in schemas]
    schema = options[0] if len(options) == 1 else {"anyOf": options}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def complete_document(app: FastAPI) -> None:
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        if app.openapi_schema is None:
            _complete(generate())
        return generate()

    app.openapi = openapi  # type: ignore[method-assign]


def _complete(document: dict[str, Any]) -> None:
    models = (*REQUESTS.values(), NewBatch, *BODIES)
    _, found = models_json_schema([(m, "validation") for m in models], ref_template=_REFERENCE)
    bodies = found["$defs"]
    for dialect in BODIES:
        own, native = bodies[dialect.__name__], bodies[dialect.native.__name__]["properties"]
        inherited = {name: native[name] for name in native if name not in dialect.refused}
        own["properties"] = inherited | own["properties"]
        own["required"] = sorted({dialect.subject, *own.get("required", ())})
    schemas = document["components"]["schemas"]
    # Requests and results each have a FunctionCall.
    schemas |= _renamed(bodies, "FunctionCall", "MessageFunctionCall")
    for name in ("HTTPValidationError", "ValidationError"):  # answered as 400, in OpenAI's shape
        schemas.pop(name, None)
    for path in document["paths"].values():
        for operation in path.values():
            operation["responses"].pop("422", None)


def _renamed(schemas: dict[str, Any], old: str, new: str) -> dict[str, Any]:
    schemas[new] = schemas.pop(old)
    schemas["MessageToolCall"]["properties"]["function"]["$ref"] = _REFERENCE.format(model=new)
    return schemas
