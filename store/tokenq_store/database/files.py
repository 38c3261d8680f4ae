"""Files in the database: uploads, and the results that batches write."""

import struct
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, exists, func, select

from tokenq_schemas.errors import NotStored
from tokenq_schemas.openai.batches import FileObject, new_id
from tokenq_store.database.backends import drop_cache, padding
from tokenq_store.database.batch_tables import batches, chunks, files
from tokenq_store.database.connection import Database

CHUNK_BYTES = 1024 * 1024
_PURGE_BYTES, _PURGE_CHUNKS = 8 * CHUNK_BYTES, 2000
_ENTRY = struct.Struct("<I?I")
_SHOWN = [files.c[name] for name in ("id", "bytes", "created", "expires", "name", "purpose")]


class Line(NamedTuple):
    """A row's part of a batch's output. Row 0 is the header."""

    number: int
    succeeded: bool
    text: bytes


class Chunk(NamedTuple):
    data: bytes
    rows: bytes = b""
    """For each line in the data: its number, whether it succeeded, and its length."""

    def lines(self) -> Iterator[Line]:
        end = 0
        for number, succeeded, size in _ENTRY.iter_unpack(self.rows):
            yield Line(number, succeeded, self.data[end : (end := end + size)])


def in_chunks(lines: Iterable[Line]) -> Iterator[Chunk]:
    data, rows = bytearray(), bytearray()
    for number, succeeded, text in lines:
        data += text
        rows += _ENTRY.pack(number, succeeded, len(text))
        if len(data) >= CHUNK_BYTES:
            yield Chunk(bytes(data), bytes(rows))
            data, rows = bytearray(), bytearray()
    if rows:
        yield Chunk(bytes(data), bytes(rows))


class Extent(NamedTuple):
    """How much a file held at some time."""

    id: str
    name: str
    bytes: int
    chunks: int


def not_found(file_id: str) -> NotStored:
    return NotStored(f"no file {file_id!r:.80}: the id is wrong, or it expired or was deleted")


class Files:
    """Within one transaction."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._run = connection, connection.execute

    def begin(self, tenant: str, name: str, expires: float = 0, batch: str | None = None) -> str:
        """An empty file that nobody sees. Unless it is published it goes at `expires`."""
        file_id = new_id("file-")
        values = {"bytes": 0, "chunks": 0, "created": int(time.time()), "expires": int(expires)}
        values_of_user = {"padding": padding(self._connection), "name": name.encode()}
        self._run(
            files.insert().values(
                id=file_id, tenant=tenant, batch=batch, **values, **values_of_user
            )
        )
        return file_id

    def append(self, file_id: str, seq: int, more: Sequence[Chunk], expires: float = 0) -> None:
        """`seq` is the number of chunks before these, which makes it safe to repeat."""
        if self.extent(file_id).chunks != seq or not more:
            return
        drop_cache(self._connection)
        shared = {"file": file_id, "padding": padding(self._connection)}
        rows = [shared | chunk._asdict() | {"seq": n} for n, chunk in enumerate(more, seq)]
        self._run(chunks.insert(), rows)
        size = files.c.bytes + sum(len(chunk.data) for chunk in more)
        self._set(files.c.id == file_id, bytes=size, chunks=seq + len(more), expires=int(expires))

    def publish(self, file_id: str, purpose: str, seconds: int) -> None:
        now = int(time.time())
        self._set(files.c.id == file_id, purpose=purpose, created=now, expires=now + seconds)

    def hide(self, file_id: str, expires: float = 0) -> None:
        self._set(files.c.id == file_id, purpose=None, expires=int(expires))

    def hide_all_of(self, batch: str, *, published: bool = True) -> None:
        """With `published=False`, only hastens the end of those that nobody sees."""
        which = files.c.batch == batch
        self._set(
            which if published else which & files.c.purpose.is_(None), purpose=None, expires=0
        )

    def get(self, tenant: str, file_id: str) -> FileObject:
        return self.shown(file_id, _visible(tenant))

    def shown(self, file_id: str, *only: ColumnElement[bool]) -> FileObject:
        found = self._run(select(*_SHOWN).where(files.c.id == file_id, *only)).first()
        if found is None:
            raise not_found(file_id)
        return _shown(found)

    def open(self, tenant: str, file_id: str) -> Extent:
        return self.extent(self.get(tenant, file_id).id)

    def page(
        self, tenant: str, purpose: str | None, after: str | None, newest: bool, most: int
    ) -> list[FileObject]:
        query = select(*_SHOWN).where(_visible(tenant)).limit(most)
        if purpose:
            query = query.where(files.c.purpose == purpose)
        if after:
            query = query.where(files.c.id < after if newest else files.c.id > after)
        order = files.c.id.desc() if newest else files.c.id
        return [_shown(row) for row in self._run(query.order_by(order))]

    def delete(self, tenant: str, file_id: str) -> None:
        self.get(tenant, file_id)
        self.hide(file_id)
        if batch := self._run(select(files.c.batch).where(files.c.id == file_id)).scalar():
            self.hide_all_of(batch, published=False)  # its journal has the same lines

    def stored_bytes(self, tenant: str) -> int:
        kept = (files.c.tenant == tenant) & (files.c.expires > int(time.time()))
        return int(self._run(select(func.sum(files.c.bytes)).where(kept)).scalar() or 0)

    def extent(self, file_id: str) -> Extent:
        query = select(files.c.name, files.c.bytes, files.c.chunks).where(files.c.id == file_id)
        if (found := self._run(query).first()) is None:
            raise not_found(file_id)
        return Extent(file_id, found[0].decode(), found[1], found[2])

    def chunks_from(self, file_id: str, seq: int, end: int) -> list[Chunk]:
        """About a megabyte of them, and at least one."""
        some = self._first_chunks(file_id, seq, end, CHUNK_BYTES, 200)
        if not some or some[0] != seq:
            raise not_found(file_id)
        which = (chunks.c.file == file_id) & chunks.c.seq.between(seq, some[-1])
        query = select(chunks.c.data, chunks.c.rows).where(which).order_by(chunks.c.seq)
        if len(found := self._run(query).all()) != len(some):
            raise not_found(file_id)
        return [Chunk(*row) for row in found]

    def next_due(self) -> str | None:
        """A file whose time is up, and that no batch is using."""
        active = batches.c.expires.is_(None)
        query = select(files.c.id).where(
            files.c.expires <= int(time.time()),
            ~exists().where(active, batches.c.input == files.c.id),
            ~exists().where(active, batches.c.id == files.c.batch),
        )
        return self._run(query.limit(1)).scalar()

    def purge(self, file_id: str) -> None:
        """Removes some megabytes of it, or else the file itself."""
        some = self._first_chunks(file_id, 0, 2**31 - 1, _PURGE_BYTES, _PURGE_CHUNKS)
        if some:
            self._run(chunks.delete().where(chunks.c.file == file_id, chunks.c.seq <= some[-1]))
        if not self._first_chunks(file_id, 0, 2**31 - 1, 0, 1):
            self._run(files.delete().where(files.c.id == file_id))

    def _first_chunks(
        self, file_id: str, seq: int, end: int, most_bytes: int, most: int
    ) -> list[int]:
        """The numbers of the first chunks in this range, until they make up `most_bytes`."""
        drop_cache(self._connection)
        query = select(chunks.c.seq, func.length(chunks.c.data)).order_by(chunks.c.seq)
        which = chunks.c.file == file_id, chunks.c.seq >= seq, chunks.c.seq < end
        found = []
        for number, size in self._run(query.where(*which).limit(most)).all():
            found.append(number)
            if (most_bytes := most_bytes - size) <= 0:
                break
        return found

    def _set(self, which: ColumnElement[bool], **values: Any) -> None:
        self._run(files.update().where(which).values(**values))


def read(database: Database, extent: Extent) -> Iterator[Chunk]:
    """In short transactions, so that a slow reader holds nothing up."""
    seq = 0
    while seq < extent.chunks:
        with database.reading() as connection:
            some = Files(connection).chunks_from(extent.id, seq, extent.chunks)
        yield from some
        seq += len(some)


def _visible(tenant: str) -> ColumnElement[bool]:
    is_kept = files.c.purpose.is_not(None) & (files.c.expires > int(time.time()))
    return (files.c.tenant == tenant) & is_kept


def _shown(row: Sequence[Any]) -> FileObject:
    file_id, size, created, expires, name, purpose = row
    return FileObject(
        id=file_id,
        bytes=size,
        created_at=created,
        expires_at=expires,
        filename=name.decode(),
        purpose=purpose,
    )
