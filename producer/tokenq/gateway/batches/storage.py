"""The gateway's way to the fleet's database. Its other routes need neither that nor SQLAlchemy."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, TypeVar

from fastapi import Depends
from starlette.concurrency import run_in_threadpool

from tokenq.async_client import AsyncClient
from tokenq.gateway.caller import Caller, KeyHolder
from tokenq.gateway.errors import ApiError, log
from tokenq.gateway.settings import GatewaySettings
from tokenq.programs import require
from tokenq_schemas.errors import ArchiveUnavailable, RedisUnavailable, TokenqError
from tokenq_store.redis import archive
from tokenq_store.redis.scripts import Operation

if TYPE_CHECKING:
    from tokenq_store.database.batches import Batches
    from tokenq_store.database.connection import Database
    from tokenq_store.database.files import Chunk, Extent

T = TypeVar("T")

_REDIS_SECONDS = 0.5
_NO_ARCHIVE = "files and batches need an archiver, and the fleet has none: run `tokenq archiver`"
_NOT_THE_FLEETS = (
    "files and batches need the fleet's database, and this gateway has another or none: give it the"
    " archiver's TOKENQ_DATABASE_URL or TOKENQ_DATA_DIR, and the extra [archive]; see its log"
)


async def if_redis_answers(client: AsyncClient, operation: Operation[T]) -> T | None:
    with suppress(RedisUnavailable, TimeoutError):
        async with asyncio.timeout(_REDIS_SECONDS):
            return await client.run(operation)
    return None


class Storage:
    def __init__(self, settings: GatewaySettings, client: AsyncClient) -> None:
        self._settings, self._client = settings, client
        self._database: Database | None = None
        self._opening = asyncio.Lock()
        self.writer = asyncio.Lock()
        """So that however many callers write, the archiver competes with one."""

    async def database(self) -> "Database":
        """Once it has been found, it also serves while Redis is down or has been wiped."""
        if self._database:
            archive_id = await if_redis_answers(self._client, archive.identity())
        else:
            archive_id = await self._client.run(archive.identity())
        async with self._opening:
            if archive_id and archive_id != getattr(self._database, "archive_id", None):
                self._database = await run_in_threadpool(self._join, archive_id)
        if self._database is None:
            raise ApiError(503, "no_archive", _NO_ARCHIVE)
        return self._database

    def _join(self, archive_id: str) -> "Database":
        try:
            require("archiver")
            from tokenq_store.database.connection import Database

            return Database.of_fleet(self._settings, archive_id)
        except ArchiveUnavailable:
            raise
        except TokenqError as error:
            log.error("%s", error)  # it names the database, which is not the caller's business
            raise ApiError(503, "wrong_database", _NOT_THE_FLEETS) from None


@dataclass
class Account:
    """A caller's files and batches."""

    caller: Caller
    database: "Database"
    _writer: asyncio.Lock

    @property
    def tenant(self) -> str:
        return self.caller.tenant.name or ""

    @property
    def limit(self) -> int:
        return self.caller.gateway.settings.max_stored_bytes

    async def read(self, verb: "Callable[[Batches], T]") -> T:
        return await run_in_threadpool(self._transact, verb, writes=False)

    async def write(self, verb: "Callable[[Batches], T]") -> T:
        async with self._writer:
            return await run_in_threadpool(self._transact, verb, writes=True)

    def chunks(self, extent: "Extent") -> "Iterator[Chunk]":
        """It blocks."""
        from tokenq_store.database import files

        return files.read(self.database, extent)

    async def room(self) -> int:
        """The bytes that the tenant may still store. Raises if there are none."""
        used = await self.read(lambda stored: stored.files.stored_bytes(self.tenant))
        if used >= self.limit:
            raise self.full()
        return self.limit - used

    def full(self) -> ApiError:
        message = f"your files may take {self.limit:,} bytes together: delete some"
        return ApiError(413, "storage_full", message)

    def _transact(self, verb: "Callable[[Batches], T]", writes: bool) -> T:
        from tokenq_store.database.batches import Batches

        with self.database.writing() if writes else self.database.reading() as connection:
            return verb(Batches(connection))


async def _account(caller: KeyHolder) -> Account:
    storage: Storage = caller.http.app.state.storage
    return Account(caller, await storage.database(), storage.writer)


Owner = Annotated[Account, Depends(_account)]
