"""What the clients do, without I/O: each operation yields script calls and is sent the replies."""

import re
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import from_json

from tokenq_schemas.errors import InvalidRequest, JobNotFound, TokenqError
from tokenq_schemas.events import State
from tokenq_schemas.fields import NAME_PATTERN
from tokenq_schemas.fleet import ModelStatus, describe_clash, read_overview
from tokenq_schemas.requests import Request, parse_request
from tokenq_schemas.results import JobInfo
from tokenq_store.redis.records import INFO_FIELDS, JobRecord, read_records
from tokenq_store.redis.scripts import Call
from tokenq_store.redis.submission import REQUEST_COLUMN, Row, RowMaker, refusal_error

T = TypeVar("T")
Operation = Generator[Call, Any, T]
RequestLike = Request | Mapping[str, Any]

# One script call blocks Redis, so each takes no more than a few milliseconds' worth.
_ROWS_PER_CALL = 500
_BYTES_PER_CALL = 2 * 1024 * 1024


def not_found(job_id: str) -> JobNotFound:
    return JobNotFound(
        f"no job {job_id!r:.210}: the id is wrong, or the job expired or was deleted"
    )


def check_id(job_id: str) -> str:
    if not re.fullmatch(NAME_PATTERN, job_id):
        raise not_found(job_id)
    return job_id


def submit(make_row: RowMaker, request: RequestLike) -> Operation[str]:
    accepted, refusal = yield Call("submit", *make_row(parse_request(request)))
    if refusal:
        raise refusal_error(refusal)
    return str(accepted[0])


def submit_many(
    make_row: RowMaker, requests: Iterable[RequestLike], accepted: list[str]
) -> Operation[None]:
    """Fills `accepted` as it goes, so that the caller knows how far it came after an error."""
    rows: list[Row] = []
    try:
        for request in requests:
            rows.append(make_row(parse_request(request)))
    except (ValidationError, InvalidRequest) as error:
        error.add_note(f"in request {len(rows)}, counting from 0; none was submitted")
        raise
    for arguments in _in_calls(rows):
        ids, refusal = yield Call("submit", *arguments)
        accepted += ids
        if refusal:
            raise refusal_error(refusal)


def _in_calls(rows: list[Row]) -> Iterator[list[Any]]:
    arguments: list[Any] = []
    count = size = 0
    for row in rows:
        arguments += row
        count, size = count + 1, size + len(row[REQUEST_COLUMN])  # type: ignore[arg-type]
        if count == _ROWS_PER_CALL or size >= _BYTES_PER_CALL:
            yield arguments
            arguments, count, size = [], 0, 0
    if arguments:
        yield arguments


def fetch_many(ids: list[str], names: tuple[str, ...]) -> Operation[list[JobRecord | None]]:
    return read_records(ids, names, (yield Call("fetch", " ".join(names), *ids)))


def fetch(job_id: str, names: tuple[str, ...]) -> Operation[JobRecord]:
    [record] = yield from fetch_many([job_id], names)
    if record is None:
        raise not_found(job_id)
    return record


def status(job_id: str) -> Operation[State]:
    return (yield from fetch(job_id, ("state",))).state


def info(job_id: str) -> Operation[JobInfo]:
    return (yield from fetch(job_id, INFO_FIELDS)).info()


def end(job_id: str, state: State) -> Operation[State]:
    [after] = yield Call("end", state.value, job_id)
    if not after:
        raise not_found(job_id)
    return State(after)


def delete(job_id: str) -> Operation[None]:
    # Checked first, as a repeated script could not tell its own work from an unknown id.
    yield from status(job_id)
    yield Call("delete", job_id)


def retry(make_row: RowMaker, job_id: str) -> Operation[str]:
    record = yield from fetch(job_id, ("state", "model", "request", "created"))
    if record.state is not State.FAILED:
        raise TokenqError(f"job {job_id} is {record.state}: only a failed job can be retried")
    request = from_json(record.fields["request"]) | {
        "model": record.fields["model"],
        "idempotency_key": f"retry:{job_id}:{record.fields['created']}",
    }
    new_id = yield from submit(make_row, request)
    yield Call("retried", job_id)
    return new_id


def failed(limit: int) -> Operation[list[JobInfo]]:
    ids = yield Call("failed", limit)
    return [record.info() for record in (yield from fetch_many(ids, INFO_FIELDS)) if record]


def models() -> Operation[list[ModelStatus]]:
    return read_overview((yield Call("overview")))


def register_model(name: str, aliases: Iterable[str]) -> Operation[None]:
    aliases = [aliases] if isinstance(aliases, str) else list(aliases)
    if not (name and all(aliases)):
        raise InvalidRequest("the model's name is empty")
    if taken := (yield Call("register", "move", name, "", *aliases)):
        raise InvalidRequest(describe_clash(name, taken))


def forget_model(name: str) -> Operation[None]:
    outcome = yield Call("unregister", name, "")
    if outcome == "in_use":
        raise TokenqError(f"{name} has workers or waiting jobs: stop and cancel them first")
