"""OpenAI's Batches API, and tokenq's additions: results so far, retrying and deleting."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import ValidationError
from pydantic_core import from_json, to_json

from tokenq.batch.openai import ROUTES
from tokenq.batch.options import Options
from tokenq.gateway.batches.files import BYTES, After, Id, download, listed
from tokenq.gateway.batches.storage import Account, Owner, if_redis_answers
from tokenq.gateway.document import takes
from tokenq.gateway.errors import documented, invalid
from tokenq_schemas.errors import describe
from tokenq_schemas.openai.batches import ANY_ROWS, BatchObject, Deleted, Listed, NewBatch
from tokenq_store.redis import deliveries

if TYPE_CHECKING:
    from tokenq_store.database.files import Extent

router = APIRouter(prefix="/v1/batches", tags=["Batches"], responses=documented(404))


@router.post("", responses=documented(413, 415, 429), openapi_extra=takes("NewBatch"))
async def create_batch(account: Owner) -> BatchObject:
    """Run an uploaded file. Bad rows show in `errors` once its status is `failed`."""
    request = NewBatch.model_validate(await account.caller.body())
    if request.endpoint not in (*ROUTES, ANY_ROWS):
        raise invalid(f"endpoint: must be one of {', '.join((*ROUTES, ANY_ROWS))}")
    if request.endpoint != ANY_ROWS and request.output_format != "jsonl":
        raise invalid(f"output_format: needs the endpoint {ANY_ROWS}")
    request.options = _options(account, request)
    if name := request.webhook:
        lacked = await if_redis_answers(account.caller.gateway.client, deliveries.is_unknown(name))
        if lacked:
            raise invalid(f"webhook: no worker has an endpoint called {name}: see TOKENQ_WEBHOOKS")
    await account.room()
    return await account.write(lambda stored: stored.create(account.tenant, request))


@router.get("")
async def list_batches(
    account: Owner, after: After = None, limit: Annotated[int, Query(ge=1, le=100)] = 20
) -> Listed[BatchObject]:
    """The newest first."""
    found = await account.read(lambda stored: stored.page(account.tenant, after, limit + 1))
    return listed(found, limit)


@router.get("/{batch_id}")
async def read_batch(account: Owner, batch_id: Id) -> BatchObject:
    return (await account.read(lambda stored: stored.get(account.tenant, batch_id))).shown


@router.get("/{batch_id}/results", response_class=Response, responses=BYTES)
async def download_results(account: Owner, batch_id: Id) -> Response:
    """Every row that has ended, failed or not: as they ended, and in order once the batch has."""
    extents = await account.read(lambda stored: stored.results(account.tenant, batch_id))
    if len(extents) == 2:
        return download(_merged(account, *extents))
    chunks = chain.from_iterable(map(account.chunks, extents))
    return download(_joined(chunk.data for chunk in chunks), sum(e.bytes for e in extents))


@router.get("/{batch_id}/layout", include_in_schema=False)
async def read_layout(account: Owner, batch_id: Id) -> Response:
    """What `tokenq batch` needs to make Parquet or Excel of the results."""
    batch = await account.read(lambda stored: stored.get(account.tenant, batch_id))
    layout = from_json(batch.manifest)["layout"] if batch.manifest else None
    return Response(to_json(layout), media_type="application/json")


@router.post("/{batch_id}/cancel", responses=documented(409))
async def cancel_batch(account: Owner, batch_id: Id) -> BatchObject:
    """The rows that have ended are kept, and the others go to the error file."""
    return await account.write(lambda stored: stored.cancel(account.tenant, batch_id))


@router.post("/{batch_id}/retry", responses=documented(409))
async def retry_batch(account: Owner, batch_id: Id) -> BatchObject:
    """Run the rows that have not succeeded again, in a new window. It ends with new files."""
    return await account.write(lambda stored: stored.retry(account.tenant, batch_id))


@router.delete("/{batch_id}", responses=documented(409))
async def delete_batch(account: Owner, batch_id: Id) -> Deleted:
    """Remove a batch that has ended, with its output and error files."""
    await account.write(lambda stored: stored.delete(account.tenant, batch_id))
    return Deleted(id=batch_id, object="batch")


def _options(account: Account, request: NewBatch) -> dict[str, Any]:
    """Those that were given, over the gateway's own."""
    options: dict[str, Any] = {"model": account.caller.gateway.settings.model}
    if request.endpoint != ANY_ROWS:
        options["format"] = "jsonl"  # OpenAI's clients make up names
    options |= {name: value for name, value in (request.options or {}).items() if value is not None}
    try:
        Options(**options)
    except ValidationError as error:
        raise invalid(f"options: {describe(error)}") from None
    return options


def _merged(account: Account, output: "Extent", errors: "Extent") -> Iterator[bytes]:
    succeeded, failed = (
        (line for chunk in account.chunks(extent) for line in chunk.lines())
        for extent in (output, errors)
    )
    lines = heapq.merge(succeeded, islice(failed, 1, None))  # each starts with the header
    return _joined(line.text for line in lines)


def _joined(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Each step costs a trip to a thread."""
    held = bytearray()
    for piece in pieces:
        held += piece
        if len(held) >= 256 * 1024:
            yield bytes(held)
            held.clear()
    yield bytes(held)
