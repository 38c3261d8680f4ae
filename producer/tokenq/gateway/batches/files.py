"""OpenAI's Files API, for the inputs and the results of batches."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, TypeVar

from fastapi import APIRouter, Path, Query, Response
from fastapi.responses import StreamingResponse

from tokenq.gateway.batches.storage import Owner
from tokenq.gateway.batches.upload import Upload
from tokenq.gateway.errors import documented
from tokenq_schemas.fields import NAME_PATTERN
from tokenq_schemas.openai.batches import BatchObject, Deleted, FileObject, Listed

T = TypeVar("T", FileObject, BatchObject)

router = APIRouter(prefix="/v1/files", tags=["Files"], responses=documented(404))

Id = Annotated[str, Path(pattern=NAME_PATTERN)]
After = Annotated[str | None, Query(pattern=NAME_PATTERN, description="The last id seen.")]
BYTES: dict[int | str, dict[str, Any]] = {200: {"content": {"application/octet-stream": {}}}}

_FORM = {
    "type": "object",
    "required": ["file", "purpose"],
    "properties": {"file": {"type": "string", "format": "binary"}, "purpose": {"const": "batch"}},
}


def listed(found: Sequence[T], limit: int) -> Listed[T]:
    """`found` has one more than the page if there are more."""
    first, last = (found[0].id, found[:limit][-1].id) if found else (None, None)
    return Listed(
        data=list(found[:limit]), first_id=first, last_id=last, has_more=len(found) > limit
    )


def download(pieces: Iterator[bytes], size: int | None = None) -> Response:
    """If the file goes midway the connection is cut, so no part can pass for the whole."""
    headers = {
        "cache-control": "no-store",
        "content-disposition": "attachment",
        "x-content-type-options": "nosniff",
    } | ({} if size is None else {"content-length": str(size)})
    return StreamingResponse(pieces, 200, headers, "application/octet-stream")


@router.post(
    "",
    responses=documented(413, 415),
    openapi_extra={
        "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _FORM}}}
    },
)
async def upload_file(account: Owner) -> FileObject:
    """Store the input of a batch."""
    return await Upload(account).receive()


@router.get("")
async def list_files(
    account: Owner,
    after: After = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 10_000,
    order: Literal["asc", "desc"] = "desc",
    purpose: Annotated[str | None, Query(pattern=NAME_PATTERN)] = None,
) -> Listed[FileObject]:
    found = await account.read(
        lambda stored: stored.files.page(account.tenant, purpose, after, order == "desc", limit + 1)
    )
    return listed(found, limit)


@router.get("/{file_id}")
async def read_file(account: Owner, file_id: Id) -> FileObject:
    return await account.read(lambda stored: stored.files.get(account.tenant, file_id))


@router.get("/{file_id}/content", response_class=Response, responses=BYTES)
async def download_file(account: Owner, file_id: Id) -> Response:
    extent = await account.read(lambda stored: stored.files.open(account.tenant, file_id))
    return download((chunk.data for chunk in account.chunks(extent)), extent.bytes)


@router.delete("/{file_id}")
async def delete_file(account: Owner, file_id: Id) -> Deleted:
    """A batch that is running on it still ends, and cannot be retried."""
    await account.write(lambda stored: stored.files.delete(account.tenant, file_id))
    return Deleted(id=file_id, object="file")
