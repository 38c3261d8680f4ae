"""Server-sent events. A token costs one wake-up and one write: no timer, lock or middleware."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from fastapi import FastAPI, Response
from starlette.types import Receive, Scope, Send

from tokenq import following
from tokenq.following import Following
from tokenq.gateway.caller import Caller
from tokenq_schemas.errors import StreamReset, TokenqError
from tokenq_schemas.events import Delta, Done, Event, Reset, Started
from tokenq_schemas.settings import Settings

T = TypeVar("T")

_EVENTS = frozenset({Started, Delta, Reset, Done})
_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-store, no-transform",
    "x-accel-buffering": "no",
}
_BATCH = 16
"""Events in one write. A stalled reader holds them, and with logprobs each is tens of kB."""
_LONGEST_TICK = 1.5
_SERVER_SEND = "tokenq.send"


def batches(job_id: str, after: int, settings: Settings) -> Following[list[Event]]:
    """A job's events, with those that are already at hand together."""
    events = following.events(job_id, after, None, settings)
    batch: list[Event] = []
    reply = None
    try:
        while True:
            effect, reply = events.send(reply), None
            if type(effect) in _EVENTS:
                batch.append(effect)  # type: ignore[arg-type]
                if len(batch) == _BATCH or getattr(effect, "logprobs", None):  # which are large
                    yield batch
                    batch = []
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


def text_changed() -> StreamReset:
    """For a `reset` in a stream that has no word for it."""
    return StreamReset(
        "the job had to start again and its text changed, which this stream cannot express: send"
        " the request again, or use the jobs API"
    )


class StreamingApp(FastAPI):
    """Lets a stream's body skip the wrappers that each layer puts on `send`."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[_SERVER_SEND] = send
        await super().__call__(scope, receive, send)


class Deferred(Response):
    """A response that a coroutine sends itself, so that it can choose its status late."""

    def __init__(self, respond: Callable[[Send], Awaitable[None]]) -> None:
        self._respond = respond
        self.background = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._respond(send)


async def unless(ending: Coroutine[Any, Any, None], work: Coroutine[Any, Any, T]) -> T | None:
    """The result of the work, or None if `ending` returns first and cuts it short.

    The work gets a task of its own: waking the request's task would go through every layer.
    """
    working, watching = tasks = asyncio.create_task(work), asyncio.create_task(ending)
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        watching.cancel()
        working.cancel()
        await asyncio.wait([working])
    return None if working.cancelled() else working.result()


async def hold(
    caller: Caller, grace: float, tick: Callable[[], Awaitable[None]] | None = None
) -> None:
    """Returns when the caller is gone, or the gateway has been closing for `grace` seconds."""
    gateway, silence = caller.gateway, caller.gateway.settings.keep_alive
    while not (gateway.closing_since and time.monotonic() >= gateway.closing_since + grace):
        try:
            async with asyncio.timeout(silence / _ticks(silence)):
                while (await caller.http.receive())["type"] != "http.disconnect":
                    pass
                return
        except TimeoutError:
            if tick:
                await tick()


class EventStream:
    """Its status and headers go out with the first write or keep-alive."""

    def __init__(self, caller: Caller, send: Send, headers: dict[str, str]) -> None:
        self.started = False
        self._caller, self._send, self._headers = caller, send, _HEADERS | headers
        self._server_send: Send = caller.http.scope[_SERVER_SEND]
        self._quiet_ticks = 0

    async def write(self, data: bytes, more: bool = True) -> None:
        """Waits while the reader is not reading, which is what bounds its memory."""
        self._quiet_ticks = 0
        if not self.started:
            self.started = True
            headers = [(name.encode(), value.encode()) for name, value in self._headers.items()]
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        await self._server_send({"type": "http.response.body", "body": data, "more_body": more})

    async def keep_alive(self, grace: float) -> None:
        """`hold`, with comments to break silences."""
        await hold(self._caller, grace, self._tick)

    async def _tick(self) -> None:
        self._quiet_ticks += 1
        if self._quiet_ticks >= _ticks(self._caller.gateway.settings.keep_alive):
            await self.write(b": keep-alive\n\n")


def _ticks(seconds: float) -> int:
    """Into how many ticks the longest silence is divided."""
    return max(2, math.ceil(seconds / _LONGEST_TICK))
