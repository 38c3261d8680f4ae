"""Queues jobs."""

from collections.abc import Callable, Iterable, Iterator
from hashlib import sha1
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from tokenq_schemas.errors import InvalidRequest, RedisFull, TokenqError
from tokenq_schemas.events import State
from tokenq_schemas.ids import NewJobId, namespace_of, new_job_id, tenant_of
from tokenq_schemas.parsing import check_items
from tokenq_schemas.prefixes import BYTES_PER_TOKEN, prefix_hashes, prompt_bytes
from tokenq_schemas.requests import (
    Kind,
    Request,
    RequestLike,
    has_images,
    only_counts,
    parse_request,
    salt_of,
    stored_json,
)
from tokenq_schemas.settings import Settings
from tokenq_schemas.sizes import check_size, output_tokens, result_bytes
from tokenq_store.redis import archive, jobs, pieces, tenants
from tokenq_store.redis.refusals import error_of
from tokenq_store.redis.scripts import CALL_BYTES, Call, Operation


class Row(NamedTuple):
    """One job's arguments to submit.lua."""

    head: str
    """Its short values in one: redis-py takes longer to pack each than Lua to split them."""
    request: bytes
    options: bytes
    large: pieces.Pieces | None = None
    """The fields of its record that go ahead in calls of their own."""

    @property
    def arguments(self) -> tuple[str, bytes, bytes]:
        is_whole = not (self.large and "request" in self.large.stubs)
        return self.head, self.request if is_whole else b"", self.options

    @property
    def job_id(self) -> str:
        return self.head.partition(" ")[0]

    @property
    def tenant(self) -> str:
        return self.head.split(" ")[9]


_ROWS_PER_CALL, _MOST_STAGINGS = 500, 3
_IDENTITY = {"job_id", "idempotency_key"}  # not part of what makes two requests the same


class RowMaker:
    def __init__(self, settings: Settings) -> None:
        self._model = settings.model or ""
        self._retention = settings.model_dump(include={"result_ttl", "log_ttl"}, exclude_unset=True)

    def __call__(self, request: Request, **stored: str | bytes) -> Row:
        """`stored` are further fields for the job's record."""
        exclude = _IDENTITY if request.job_id or request.idempotency_key else None  # None is faster
        body = stored_json(request, exclude)
        check_size(request, len(body))
        check_items(body)
        model = request.model or self._model
        size, prefix, guess = len(body), "", ""
        if only_counts(request):
            size = 0  # it takes no room in the engine
        elif request.kind == "rerank":
            size += len(request.query.encode()) * (len(request.documents) - 1)
        elif request.kind == "generate":
            guess = "?" if request.max_tokens is None else ""
            prompt = prompt_bytes(request)
            prefix = prefix_hashes(prompt, model, salt_of(request))
            if isinstance(request.prompt, str) or len(request.prompts) <= 1:
                size = len(prompt)
        options = self._options(request) | stored
        if large := _in_pieces(request, body, stored):
            options |= large.stubs | {"pieces": large.summary}
        job_id = request.job_id or new_job_id()
        tokens = size // BYTES_PER_TOKEN + 1
        origin = "new" if isinstance(job_id, NewJobId) else "own"
        fingerprint = sha1(body, usedforsecurity=False).hexdigest()
        tenant = request.tenant or (request.job_id and tenant_of(job_id))
        head = (
            f"{job_id} {origin} {request.priority} {request.kind} {tokens}"
            f" {output_tokens(request)}{guess} {result_bytes(request, tokens)} {fingerprint}"
            f" {prefix} {tenant or ''} {model}"
        )
        return Row(head, body, to_json(options) if options else b"", large)

    def _options(self, request: Request) -> dict[str, Any]:
        options = self._retention.copy()
        if key := request.idempotency_key:
            options["key"] = f"{request.tenant} {key}" if request.tenant else key
        if request.timeout:
            options["timeout"] = request.timeout
        if request.queue_timeout:
            options["queue_timeout"] = request.queue_timeout
        if request.webhook:
            options["webhook"] = request.webhook
        if request.kind == "generate" and request.formatter:
            options["formatter"] = request.formatter
        if request.metadata is not None:
            options["metadata"] = to_json(request.metadata).decode()
        if (sequences := request.sequences) > 1:
            options["sequences"], options["choices"] = sequences, request.choices
        return options


def _in_pieces(
    request: Request, body: bytes, stored: dict[str, str | bytes]
) -> pieces.Pieces | None:
    """A request with no images is small enough, and stays whole for older workers."""
    large = {"request": body} if len(body) > CALL_BYTES and has_images(request) else {}
    for name, value in stored.items():
        if isinstance(value, bytes) and len(value) > CALL_BYTES:
            large[name] = value
    return pieces.Pieces(large) if large else None


def submit(row: Row) -> Operation[str]:
    accepted: list[str] = []
    yield from _submit_rows([row], accepted)
    return accepted[0]


def submit_many(
    make_row: Callable[[Request], Row], requests: Iterable[RequestLike], accepted: list[str]
) -> Operation[None]:
    """Fills `accepted` as it goes, so that the caller knows how far it came after an error."""
    rows: list[Row] = []
    try:
        for request in requests:
            rows.append(make_row(parse_request(request)))
    except (ValidationError, InvalidRequest) as error:
        error.add_note(f"in request {len(rows)}, counting from 0; none was submitted")
        raise
    for some in _in_calls(rows):
        yield from _submit_rows(some, accepted)


def _submit_rows(rows: list[Row], accepted: list[str]) -> Operation[None]:
    stagings = 0
    while True:
        ids, refusal = yield Call("submit", *[value for row in rows for value in row.arguments])
        accepted += ids
        if not refusal:
            return
        rows = rows[len(ids) :]
        if refusal == ["archived"]:
            yield from archive.recall(_names(rows[0]), [n for row in rows[1:] for n in _names(row)])
        elif refusal == ["not_restored"]:
            yield from tenants.find(rows[0].tenant)
        elif not (large := rows[0].large):
            raise error_of(refusal)
        elif refusal != ["send_pieces"]:
            yield from pieces.discard(large.summary)
            raise error_of(refusal)
        elif (stagings := stagings + 1) <= _MOST_STAGINGS:
            yield from large.stage(unless_full=True)
        else:
            raise RedisFull("Redis keeps filling up as the request is sent: retry later")


def _names(row: Row) -> list[archive.Name]:
    key = row.options and from_json(row.options).get("key")
    names = [archive.Name("job", row.job_id)] if row.head.split(" ")[1] == "own" else []
    return [*names, archive.Name("key", key)] if key else names


def _in_calls(rows: list[Row]) -> Iterator[list[Row]]:
    some: list[Row] = []
    size = 0
    for row in rows:
        row_size = len(row.request) + len(row.options)
        if len(some) == _ROWS_PER_CALL or (some and size + row_size > CALL_BYTES):
            yield some
            some, size = [], 0
        some.append(row)
        size += row_size
    if some:
        yield some


def retry(make_row: Callable[[Request], Row], job_id: str) -> Operation[str]:
    record = yield from jobs.fetch(job_id, ("state", "model", "request", "created", "tenant"))
    if record.state is not State.FAILED:
        raise TokenqError(f"job {job_id} is {record.state}: only a failed job can be retried")
    request = from_json(record.fields["request"]) | {
        "model": record.fields["model"],
        "idempotency_key": f"retry:{job_id}:{record.fields['created']}",
    }
    if (namespace := namespace_of(record.tenant)) and job_id.startswith(namespace):
        request["job_id"] = new_job_id(namespace)  # as a gateway would name it
    new_id = yield from submit(make_row(parse_request(request)))
    while (yield Call("retried", job_id)) == "unknown":  # it has left Redis meanwhile
        if (yield from jobs.fetch_many([job_id], ("state",))) == [None]:
            break
    return new_id


def resolve_model(name: str | None, kind: Kind) -> Operation[str]:
    """The model that a job with this name, or none, would get. Raises as its submit would."""
    model, refusal = yield Call("resolve", name or "", kind)
    if refusal:
        raise error_of(refusal)
    return str(model)
