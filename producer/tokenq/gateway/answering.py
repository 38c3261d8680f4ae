"""Runs a job for as long as its caller waits for it."""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Protocol

from fastapi import Response
from pydantic_core import to_json
from starlette.types import Send

from tokenq.async_client import AsyncJob
from tokenq.gateway.caller import JOB_HEADER, Caller
from tokenq.gateway.errors import ApiError, invalid, speaks_anthropic, translate
from tokenq.gateway.streaming import EventStream, batches, hold, unless
from tokenq_schemas.errors import TokenqError
from tokenq_schemas.events import Event
from tokenq_schemas.openai.requests import Dialect, Fields
from tokenq_schemas.results import Result


class Chunks(Protocol):
    """Writes a job's events as the stream of one API."""

    ending: bytes
    """What every stream ends with, also one that failed."""

    def chunks(self, events: list[Event]) -> bytes: ...

    @property
    def needs_result(self) -> bool:
        """Once the events are over: whether `closing` has anything to add."""

    def closing(self, result: Result) -> bytes: ...

    def failure(self, problem: ApiError) -> bytes: ...


class Answer:
    def __init__(self, caller: Caller, job: AsyncJob, options: Dialect) -> None:
        self._caller, self._job, self._options = caller, job, options
        self._id = caller.tenant.outer_id(job.id)
        id_header = "request-id" if speaks_anthropic(caller.http.scope) else "x-request-id"
        self._headers = {JOB_HEADER: self._id, id_header: self._id}
        self._grace = caller.gateway.settings.gateway_grace
        self._ended = False

    async def whole(self, shape: Callable[[Result, str], Fields]) -> Response:
        try:
            async with self._owning_job():
                result = await unless(hold(self._caller, self._grace), self._job.result())
                if result is None:
                    raise _cut_short()
                self._ended = True
        except (ApiError, TokenqError) as error:
            return self._refusal(error)
        return Response(to_json(shape(result, self._id)), 200, self._headers, "application/json")

    async def streamed(
        self, new_chunks: Callable[[str, str], Chunks], model: str | None, send: Send
    ) -> None:
        """The status waits for the first output, so that a refusal by the worker is still a 400.

        `new_chunks` takes the job's id and its model, which is `model` if the request named one.
        """
        stream = EventStream(self._caller, send, self._headers)
        try:
            async with self._owning_job():
                chunker = new_chunks(self._id, model or (await self._job.info()).model)
                last = await unless(stream.keep_alive(self._grace), self._forward(chunker, stream))
                if last is None:
                    raise _cut_short()
        except (ApiError, TokenqError) as error:
            if not stream.started:
                http = self._caller.http
                return await self._refusal(error)(http.scope, http.receive, send)
            last = chunker.failure(translate(error))
        return await stream.write(last + chunker.ending, more=False)

    async def _forward(self, chunker: Chunks, stream: EventStream) -> bytes:
        """Returns what is left to write."""
        client, job = self._caller.gateway.client, self._job
        async with aclosing(client.follow(batches(job.id, 0, client.settings))) as followed:
            async for batch in followed:
                if chunks := chunker.chunks(batch):
                    await stream.write(chunks)
        self._ended = True
        return chunker.closing(await job.result()) if chunker.needs_result else b""

    @asynccontextmanager
    async def _owning_job(self) -> AsyncIterator[None]:
        """Whatever ends the block early also ends the job, as nobody will read it."""
        try:
            yield
        finally:
            with suppress(TokenqError):
                if self._options.store is False:
                    await self._job.delete()
                elif not self._ended:
                    await self._job.cancel()

    def _refusal(self, error: Exception) -> Response:
        problem = translate(error)
        if self._options.makes_messages and (problem.param or "").startswith("messages"):
            problem = invalid(f"{self._options.subject}:{problem.message.partition(':')[2]}")
        problem.headers |= self._headers
        if problem.code in ("job_cancelled", "timeout"):
            problem.headers["x-should-retry"] = "false"  # OpenAI's clients would run it again
        return problem.response(self._caller.http.scope)


def _cut_short() -> ApiError:
    """If the caller is still there to read this, it is the gateway that is leaving."""
    return ApiError(503, "shutting_down", "the gateway is shutting down: send the request again")
