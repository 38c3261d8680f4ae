"""Streams a response whose job does not depend on the connection."""

from contextlib import aclosing

from starlette.types import Send

from tokenq.gateway.caller import JOB_HEADER, Caller
from tokenq.gateway.errors import ApiError, translate
from tokenq.gateway.responses.events import ResponseEvents
from tokenq.gateway.streaming import Deferred, EventStream, batches, unless
from tokenq_schemas.errors import EventsExpired, TokenqError
from tokenq_schemas.events import EVENT, Event
from tokenq_store.redis import jobs

_EXPIRED = "the events of this response have expired: retrieve it without stream"
_IN_DOUBT = (
    "Redis may have lost events of this response, so their numbers no longer hold: retrieve it"
    " without stream"
)
_LEAVING = "the gateway is shutting down: resume the stream with starting_after"


class Follower:
    def __init__(self, caller: Caller, job_id: str, events: ResponseEvents) -> None:
        self._caller, self._events = caller, events
        self._job = caller.gateway.client.job(job_id)
        self._first: list[Event] = []
        self._is_resumed = False

    def new(self) -> Deferred:
        """For the caller who has just submitted the job."""
        return Deferred(self._respond)

    async def resumed(self) -> Deferred:
        """Only the log gives the numbers that the caller knows.

        That holds for a stream from the start too, as OpenAI's `responses.stream` asks for one and
        skips to `starting_after` itself. From the first event on, `batches` reads nothing else.
        """
        page = await self._sure_log()
        if not page or (page.last_seq and not page.events):
            raise EventsExpired(_EXPIRED)
        self._first, self._is_resumed = [EVENT.validate_json(raw) for raw in page.events], True
        return Deferred(self._respond)

    async def _sure_log(self) -> jobs.LogPage | None:
        page = await self._caller.gateway.client.run(jobs.read_log(self._job.id, 1, 1))
        if page and page.doubt:
            raise EventsExpired(_IN_DOUBT)
        return page

    async def _respond(self, send: Send) -> None:
        headers = {JOB_HEADER: self._caller.tenant.outer_id(self._job.id)}
        stream = EventStream(self._caller, send, headers)
        try:
            last = await unless(stream.keep_alive(grace=0), self._forward(stream))
            if last is None:
                raise ApiError(503, "shutting_down", _LEAVING)
        except (ApiError, TokenqError) as error:
            last = self._events.failure(translate(error))
        await stream.write(last, more=False)

    async def _forward(self, stream: EventStream) -> bytes:
        """Returns what is left to write."""
        client = self._caller.gateway.client
        settings = client.settings.model_copy(update={"worker_patience": "forever"})
        await stream.write(self._events.chunks(self._first))
        reading = batches(self._job.id, len(self._first), settings)
        async with aclosing(client.follow(reading)) as followed:
            async for batch in followed:
                if chunks := self._events.chunks(batch):
                    await stream.write(chunks)
        if self._is_resumed:  # a loss is known only once the lease of a dead worker has run out
            await self._sure_log()
        return self._events.closing(await self._job.result())
