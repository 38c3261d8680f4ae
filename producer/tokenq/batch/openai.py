"""The lines of OpenAI's batch files."""

from typing import Any

from tokenq.batch.formats.cells import whole
from tokenq.batch.rows import Row
from tokenq_schemas.errors import InvalidRequest
from tokenq_schemas.events import Failure
from tokenq_schemas.openai import shapes
from tokenq_schemas.openai.requests import (
    ChatBody,
    CompletionBody,
    EmbeddingBody,
    Fields,
    RerankBody,
)
from tokenq_schemas.openai.response_shape import ResponseShape
from tokenq_schemas.openai.responses import ResponsesBody
from tokenq_schemas.requests import (
    EmbeddingRequest,
    GenerationRequest,
    Kind,
    Request,
    RerankRequest,
)
from tokenq_schemas.results import Result

ROUTES: dict[str, type[CompletionBody | ChatBody | EmbeddingBody | RerankBody | ResponsesBody]] = {
    "/v1/completions": CompletionBody,
    "/v1/chat/completions": ChatBody,
    "/v1/embeddings": EmbeddingBody,
    "/v1/rerank": RerankBody,
    "/v1/responses": ResponsesBody,
}


def request_of(row: Row, defaults: dict[Kind, Fields]) -> Request:
    """Also leaves in the row what its answer will need."""
    url, body = row.fields.get("url"), row.fields.get("body")
    if f"/v1{url}" in ROUTES:  # as Azure has it
        url = f"/v1{url}"
    if not isinstance(url, str) or url not in ROUTES:
        raise InvalidRequest(f"url: must be one of {', '.join(ROUTES)}")
    if row.custom_id is None:
        raise InvalidRequest("custom_id: Field required")
    if row.fields.get("method", "POST") != "POST":
        raise InvalidRequest("method: must be POST")
    if unknown := row.fields.keys() - {"method", "url", "body"}:
        raise InvalidRequest(f"{min(unknown):.80}: unknown field beside the body")
    dialect = ROUTES[url]
    if not isinstance(body, dict):
        raise InvalidRequest("body: must be an object")
    body = defaults[dialect.native.model_fields["kind"].default] | {
        name: v for name, value in body.items() if (v := whole(value)) is not None
    }
    del body["stream"]  # a file holds whole answers
    body.pop("stream_options", None)
    options, fields = dialect.read(body)
    row.kept = [url, options.model_dump(exclude_defaults=True)]
    if isinstance(options, EmbeddingBody):
        request = EmbeddingRequest.model_validate(fields | {"stream": False})
        options.check_tokenizer(request)
        return request
    return options.request(fields)


def answer(row: Row, outcome: Result | Failure) -> Fields:
    line: Fields = {"id": f"batch_req_{row.line}", "custom_id": row.custom_id}
    if isinstance(outcome, Failure):
        return line | {"response": None, "error": outcome}
    response = {"status_code": 200, "request_id": outcome.job_id, "body": _body(row, outcome)}
    return line | {"response": response, "error": None}


def _body(row: Row, result: Result) -> dict[str, Any]:
    url, given = row.kept
    options = ROUTES[url].model_validate(given)
    if isinstance(options, EmbeddingBody):
        return shapes.embeddings(result, result.job_id, options.encoding_format == "base64")
    if isinstance(options, RerankBody):
        asked = RerankRequest.model_validate_json(row.request)
        return shapes.ranking(options, asked, result, result.job_id)
    request = GenerationRequest.model_validate_json(row.request)
    if isinstance(options, ResponsesBody):
        return ResponseShape.of(options, request, result.created_at).whole(result, result.job_id)
    shape = shapes.ChatShape if isinstance(options, ChatBody) else shapes.CompletionShape
    return shape(options, request).whole(result, result.job_id)
