"""Server-sent events. A token costs one wake-up and one write: no timer, lock or middleware."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from fastapi import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from tokenq import following
from tokenq.following import Following
from tokenq.gateway.caller import Caller
from tokenq_schemas.errors import TokenqError
from tokenq_schemas.events import Delta, Done, Event, Reset, Started
from tokenq_schemas.settings import Settings

_EVENTS = frozenset({Started, Delta, Reset, Done})
_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-store, no-transform",
    "x-accel-buffering": "no",
}
_SERVER_SEND = "tokenq.send"


def batches(job_id: str, after: int, settings: Settings) -> Following[list[Event]]:
    """A job's events, with all that are already at hand in one list."""
    events = following.events(job_id, after, None, settings)
    batch: list[Event] = []
    reply = None
    try:
        while True:
            effect, reply = events.send(reply), None
            if type(effect) in _EVENTS:
                batch.append(effect)  # type: ignore[arg-type]
                continue
            if batch:
                yield batch
                batch = []
            reply = yield effect  # type: ignore[misc]
    except (StopIteration, TokenqError) as end:
        if batch:
            yield batch
        if isinstance(end, TokenqError):
            raise


class KeepServerSend:
    """The outermost layer. It lets a stream's body skip the wrappers that the others put on."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[_SERVER_SEND] = send
        await self._app(scope, receive, send)


class Deferred(Response):
    """A response that a coroutine sends itself, so that it can choose its status late."""

    def __init__(self, respond: Callable[[Send], Awaitable[None]]) -> None:
        self._respond = respond
        self.background = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._respond(send)


@asynccontextmanager
async def unless(ending: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
    """Leaves the block early, without an error, if `ending` returns first."""

    async def watch() -> None:
        await ending()
        block.reschedule(0)

    try:
        async with asyncio.timeout(None) as block:
            watcher = asyncio.create_task(watch())
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError:
        if not block.expired():
            raise


async def disconnect(caller: Caller) -> None:
    while (await caller.http.receive())["type"] != "http.disconnect":
        pass


class EventStream:
    """Its status and headers go out with the first write or keep-alive."""

    def __init__(self, caller: Caller, send: Send, headers: dict[str, str]) -> None:
        self.started = False
        self._caller, self._send, self._headers = caller, send, _HEADERS | headers
        self._server_send: Send = caller.http.scope[_SERVER_SEND]
        self._quiet = True

    async def write(self, data: bytes, more: bool = True) -> None:
        """Waits while the reader is not reading, which is what bounds its memory."""
        self._quiet = False
        if not self.started:
            self.started = True
            headers = [(name.encode(), value.encode()) for name, value in self._headers.items()]
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        await self._server_send({"type": "http.response.body", "body": data, "more_body": more})

    async def keep_alive(self, resumable: bool = False) -> None:
        """Returns when the reader is gone or, if it can resume, when the gateway is closing."""
        gateway, silent = self._caller.gateway, 0
        while not (resumable and gateway.closing):
            self._quiet = True
            try:
                async with asyncio.timeout(gateway.settings.keep_alive / 2):
                    return await disconnect(self._caller)
            except TimeoutError:
                silent = silent + 1 if self._quiet else 0
            # Before the start it waits in full, as an error can still choose the status until then.
            if silent >= (1 if self.started else 2):
                await self.write(b": keep-alive\n\n")
        return None
