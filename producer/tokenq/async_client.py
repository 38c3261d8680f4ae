"""The async client: carries out the operations with asyncio. See `Client` for each method."""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing, suppress
from typing import Any, Self, TypeVar, Unpack

from tokenq import following
from tokenq.base import BaseClient, BaseJob, check_id, request_of, takes_fields_of
from tokenq.following import Following, Listen, Wait
from tokenq.streamers import Feeder, Streamer
from tokenq.tenant_methods import AsyncTenantMethods
from tokenq.tracing import submitting
from tokenq_schemas.archive import ArchiveStatus, Filters, JobFilter, JobPage
from tokenq_schemas.errors import TokenqError
from tokenq_schemas.events import Event, State
from tokenq_schemas.fleet import ModelStatus
from tokenq_schemas.requests import EmbeddingRequest, GenerationRequest, RequestLike, RerankRequest
from tokenq_schemas.results import JobInfo, Result
from tokenq_store.redis import archive, jobs, listing, models, submission
from tokenq_store.redis.connection import AsyncStore
from tokenq_store.redis.records import INFO_FIELDS
from tokenq_store.redis.scripts import Call, Operation
from tokenq_store.redis.subscriber import Subscriber
from tokenq_store.redis.subscription import Subscription

T = TypeVar("T")


class AsyncClient(BaseClient, AsyncTenantMethods):
    """`Client` for asyncio. It may be used from several event loops, and after a fork."""

    @takes_fields_of(GenerationRequest)
    async def submit(self, request: RequestLike | None = None, /, **fields: Any) -> "AsyncJob":
        with submitting(self._make_row) as make_row:
            operation = submission.submit(make_row(request_of(request, fields)))
            return AsyncJob(self, await self.run(operation))

    @takes_fields_of(EmbeddingRequest)
    async def embed(self, request: RequestLike | None = None, /, **fields: Any) -> "AsyncJob":
        return await self.submit(request_of(request, fields, EmbeddingRequest.model_validate))

    @takes_fields_of(RerankRequest)
    async def rerank(self, request: RequestLike | None = None, /, **fields: Any) -> "AsyncJob":
        return await self.submit(request_of(request, fields, RerankRequest.model_validate))

    async def submit_many(self, requests: Iterable[RequestLike]) -> list["AsyncJob"]:
        ids: list[str] = []
        try:
            with submitting(self._make_row) as make_row:
                await self.run(submission.submit_many(make_row, requests, ids))
        except TokenqError as error:
            error.accepted = [AsyncJob(self, job_id) for job_id in ids]
            raise
        return [AsyncJob(self, job_id) for job_id in ids]

    def job(self, job_id: str) -> "AsyncJob":
        return AsyncJob(self, check_id(job_id))

    def results(
        self, jobs: Iterable["AsyncJob"], timeout: float | None = None
    ) -> AsyncGenerator[Result, None]:
        return self.follow(following.results((job.id for job in jobs), timeout, self.settings))

    async def failed(self, limit: int = 100) -> list[JobInfo]:
        return await self.run(listing.failed(limit))

    async def jobs(self, **filters: Unpack[Filters]) -> AsyncGenerator[JobInfo, None]:
        cursor = None
        while True:
            page = await self.jobs_page(cursor=cursor, **filters)
            for info in page.jobs:
                yield info
            if not (cursor := page.cursor):
                return

    async def jobs_page(
        self, *, limit: int = 100, cursor: str | None = None, **filters: Unpack[Filters]
    ) -> JobPage:
        wanted = JobFilter.model_validate({"limit": limit, "cursor": cursor, **filters})
        return await self.run(listing.page(wanted))

    async def archive(self) -> ArchiveStatus | None:
        return await self.run(archive.status())

    async def forget_archive(self) -> None:
        await self.run(archive.forget())

    async def models(self) -> list[ModelStatus]:
        return await self.run(models.overview())

    async def register_model(self, name: str, aliases: Iterable[str] = ()) -> None:
        await self.run(models.register(name, None, aliases, "move"))

    async def forget_model(self, name: str) -> None:
        await self.run(models.forget(name))

    async def pause_model(self, name: str) -> str:
        return await self.run(models.set_paused(name, True))

    async def resume_model(self, name: str) -> str:
        return await self.run(models.set_paused(name, False))

    async def close(self) -> None:
        if link := self._links.pop(asyncio.get_running_loop(), None):
            store, subscriber = link
            await subscriber.close()
            await store.close()

    aclose = close

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def run(self, operation: Operation[T]) -> T:
        return await self._link()[0].run(operation)

    async def follow(self, operation: Following[T]) -> AsyncGenerator[T, None]:
        store, subscriber = self._link()
        woken = asyncio.Event()
        subscription: Subscription | None = None
        reply: object = None
        try:
            while True:
                effect, reply = operation.send(reply), None
                if isinstance(effect, Wait):
                    subscriber.check_open()
                    await (woken.wait() if effect.seconds is None else _wait(woken, effect.seconds))
                    woken.clear()
                elif isinstance(effect, Call):
                    reply = await store.call(effect, self.settings.read_patience)
                elif isinstance(effect, Listen):
                    if subscription:
                        subscriber.remove(subscription)
                    reply = subscription = Subscription(effect.channel, woken.set)
                    subscriber.add(subscription)
                else:
                    yield effect
        except StopIteration:
            return
        finally:
            if subscription:
                subscriber.remove(subscription)

    def _link(self) -> tuple[AsyncStore, Subscriber]:
        """The running loop's connections, which no other loop can use."""
        loop = asyncio.get_running_loop()
        if loop not in self._links:
            for other in list(self._links):
                if other.is_closed():
                    self._links.pop(other, None)
            self._links[loop] = AsyncStore(self.settings), Subscriber(self._address)
        link: tuple[AsyncStore, Subscriber] = self._links[loop]
        return link


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


class AsyncJob(BaseJob[AsyncClient]):
    __slots__ = ()

    def stream(
        self, after: int = 0, timeout: float | None = None, *, appears_within: float = 0
    ) -> AsyncGenerator[Event, None]:
        settings = self._client.settings
        return self._client.follow(
            following.events(self.id, after, timeout, settings, appears_within)
        )

    async def stream_text(
        self, index: int = 0, timeout: float | None = None
    ) -> AsyncGenerator[str, None]:
        cursor = following.TextCursor(index)
        async with aclosing(self.stream(timeout=timeout)) as events:
            async for event in events:
                for delta in cursor.deltas(event):
                    if delta.text:
                        yield delta.text
        if cursor.went_wrong:
            await self.result()

    async def stream_to(
        self, streamer: Streamer, index: int = 0, timeout: float | None = None
    ) -> Result:
        feeder, ending = Feeder(streamer, index), None
        try:
            async with aclosing(self.stream(timeout=timeout)) as events:
                async for event in events:
                    if ending := feeder.feed(event):
                        await self._client.run(jobs.end_one(self.id, ending))
                        break
        finally:
            streamer.end()
        [result] = [result async for result in self._client.results([self])]
        return result if ending else following.usable(result)

    async def result(self, timeout: float | None = None) -> Result:
        [result] = [result async for result in self._client.results([self], timeout)]
        return following.usable(result)

    async def status(self) -> State:
        return (await self._client.run(jobs.fetch(self.id, ("state",)))).state

    async def info(self) -> JobInfo:
        return (await self._client.run(jobs.fetch(self.id, INFO_FIELDS))).info()

    async def request(self) -> dict[str, Any] | None:
        return await self._client.run(jobs.request(self.id))

    async def stop(self) -> State:
        return await self._client.run(jobs.end_one(self.id, State.STOPPED))

    async def cancel(self) -> State:
        return await self._client.run(jobs.end_one(self.id, State.CANCELLED))

    async def delete(self) -> None:
        await self._client.run(jobs.delete_one(self.id))

    async def retry(self) -> "AsyncJob":
        with submitting(self._client._make_row) as make_row:
            operation = submission.retry(make_row, self.id)
            return AsyncJob(self._client, await self._client.run(operation))
