"""Streams a multipart upload into the database. Nobody sees the file until all of it is there."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING

from pydantic import ValidationError
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from tokenq.gateway.batches.storage import Account
from tokenq.gateway.errors import ApiError, invalid
from tokenq_schemas.errors import TokenqError, describe
from tokenq_schemas.limits import MAX_BATCH_ROWS
from tokenq_schemas.openai.batches import ExpiresAfter, FileObject

if TYPE_CHECKING:
    from tokenq_store.database.batches import Batches

_BESIDE_THE_FILE = 64 * 1024
_WRITE_BYTES = 1024 * 1024
_ABANDONED = 3600  # seconds of silence, after which what a killed gateway left is removed
_FIELDS = "file", "purpose", "expires_after[anchor]", "expires_after[seconds]"
_LONGEST_NAME = 255


class _Form:
    """What the parser has found so far."""

    def __init__(self, content_type: str) -> None:
        kind, options = parse_options_header(content_type)
        if kind != b"multipart/form-data" or not options.get(b"boundary"):
            raise ApiError(415, "not_multipart", "send the file as multipart/form-data")
        self.parts: dict[str, bytearray] = {}
        self.filename = ""
        self.is_whole = False
        self._header, self._disposition = bytearray(), b""
        self.parser = MultipartParser(
            options[b"boundary"],
            {
                "on_header_field": self._on_header,
                "on_header_value": self._on_header,
                "on_header_end": self._on_header_end,
                "on_headers_finished": self._on_part,
                "on_part_data": lambda data, start, end: self._part.extend(data[start:end]),
                "on_end": lambda: setattr(self, "is_whole", True),
            },
        )

    def text(self, name: str) -> str:
        return self.parts.get(name, b"").decode(errors="replace")

    def _on_header(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def _on_header_end(self) -> None:
        if self._header.lower().startswith(name := b"content-disposition"):
            self._disposition = bytes(self._header[len(name) :])
        self._header.clear()

    def _on_part(self) -> None:
        _, options = parse_options_header(self._disposition)
        name = options.get(b"name", b"").decode(errors="replace")
        if name not in _FIELDS or name in self.parts:
            raise invalid(f"the form may have only these fields, each once: {', '.join(_FIELDS)}")
        self._part = self.parts[name] = bytearray()
        if name == "file":
            filename = options.get(b"filename", b"").decode(errors="replace")
            self.filename = filename[-_LONGEST_NAME:] or "upload"
            if "purpose" in self.parts:  # so that a wrong one is refused at once
                self.seconds_to_keep()

    def seconds_to_keep(self) -> int:
        if self.text("purpose") != "batch":
            raise invalid("purpose: must be batch")
        given = {name: self.text(f"expires_after[{name}]") for name in ExpiresAfter.model_fields}
        try:
            return ExpiresAfter.model_validate(
                {k: v for k, v in given.items() if v}, strict=False
            ).seconds
        except ValidationError as error:
            raise invalid(f"expires_after.{describe(error)}") from None


class Upload:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._limit = account.caller.gateway.settings.max_file_bytes
        self._id: str | None = None
        self._chunks = self._bytes = self._rows = 0

    async def receive(self) -> FileObject:
        try:
            return await self._receive()
        except BaseException as error:
            if file_id := self._id:
                with suppress(TokenqError):  # then it goes as one that was abandoned
                    await self._account.write(lambda stored: stored.files.hide(file_id))
            if isinstance(error, FormParserError):
                raise invalid("the body is not well-formed multipart/form-data") from None
            raise

    async def _receive(self) -> FileObject:
        account, http = self._account, self._account.caller.http
        self._form = form = _Form(http.headers.get("content-type", ""))
        self._room, received = await account.room(), 0
        self._check_size(int(http.headers.get("content-length", 0)) - _BESIDE_THE_FILE)
        async for piece in http.stream():
            form.parser.write(piece)
            received, held = received + len(piece), len(form.parts.get("file", b""))
            if received - len(piece) - held - self._bytes > _BESIDE_THE_FILE:
                raise invalid(f"the form has over {_BESIDE_THE_FILE} bytes beside the file")
            if held >= _WRITE_BYTES:
                await self._flush()
        if not form.is_whole:
            raise invalid("the upload was cut short, and nothing was kept")
        if "file" not in form.parts:
            raise invalid("file: Field required")
        seconds = form.seconds_to_keep()
        if not (self._bytes or form.parts["file"]):
            raise invalid("file: is empty")
        file_id = await self._flush()

        def publish(stored: "Batches") -> FileObject:
            if stored.files.stored_bytes(account.tenant) > account.limit:  # by uploads beside it
                raise account.full()
            stored.files.publish(file_id, "batch", seconds)
            return stored.files.shown(file_id)

        return await account.write(publish)

    async def _flush(self) -> str:
        from tokenq_store.database.files import Chunk

        form, expires = self._form, time.time() + _ABANDONED
        data = bytes(form.parts["file"])
        form.parts["file"].clear()
        self._bytes += len(data)
        self._check_size(self._bytes)
        if form.filename.lower().endswith(".jsonl"):  # never too many: the check counts exactly
            self._rows += data.count(b"\n{")
        if self._rows > MAX_BATCH_ROWS:
            message = f"the file has more than the limit of {MAX_BATCH_ROWS:,} rows: split it"
            raise ApiError(413, "too_many_rows", message, "file")

        def append(stored: "Batches") -> str:
            file_id = self._id or stored.files.begin(self._account.tenant, form.filename, expires)
            stored.files.append(file_id, self._chunks, [Chunk(data)], expires)
            return file_id

        self._id = await self._account.write(append)
        self._chunks += 1
        return self._id

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            message = f"the file is over the limit of {self._limit:,} bytes: split or compress it"
            raise ApiError(413, "file_too_large", message, "file")
        if size > self._room:
            raise self._account.full()
