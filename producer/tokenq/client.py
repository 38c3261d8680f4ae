"""The sync client: carries out the operations with blocking I/O."""

import asyncio
import os
import threading
from collections.abc import Generator, Iterable
from contextlib import closing
from typing import Any, Self, TypeVar, Unpack

from tokenq import following
from tokenq.base import BaseClient, BaseJob, check_id, request_of, takes_fields_of
from tokenq.following import Following, Listen, Wait
from tokenq.streamers import Feeder, Streamer
from tokenq.tenant_methods import TenantMethods
from tokenq.tracing import submitting
from tokenq_schemas.archive import ArchiveStatus, Filters, JobFilter, JobPage
from tokenq_schemas.errors import TokenqError
from tokenq_schemas.events import Event, State
from tokenq_schemas.fleet import ModelStatus
from tokenq_schemas.requests import EmbeddingRequest, GenerationRequest, RequestLike, RerankRequest
from tokenq_schemas.results import JobInfo, Result
from tokenq_store.redis import archive, jobs, listing, models, submission
from tokenq_store.redis.connection import Store
from tokenq_store.redis.records import INFO_FIELDS
from tokenq_store.redis.scripts import Call, Operation
from tokenq_store.redis.subscriber import Subscriber, background_loop
from tokenq_store.redis.subscription import Subscription

T = TypeVar("T")


class Client(BaseClient, TenantMethods):
    """Submits and reads jobs. Share one across threads; it is also safe after a fork."""

    @takes_fields_of(GenerationRequest)
    def submit(self, request: RequestLike | None = None, /, **fields: Any) -> "Job":
        """Queue a completion or a chat, given as fields, a dict or a request model."""
        with submitting(self._make_row) as make_row:
            return Job(self, self.run(submission.submit(make_row(request_of(request, fields)))))

    @takes_fields_of(EmbeddingRequest)
    def embed(self, request: RequestLike | None = None, /, **fields: Any) -> "Job":
        """Queue texts for a pooling model. The vectors are in `result().embeddings`."""
        return self.submit(request_of(request, fields, EmbeddingRequest.model_validate))

    @takes_fields_of(RerankRequest)
    def rerank(self, request: RequestLike | None = None, /, **fields: Any) -> "Job":
        """Queue a query and documents for a cross-encoder. See `result().ranking`."""
        return self.submit(request_of(request, fields, RerankRequest.model_validate))

    def submit_many(self, requests: Iterable[RequestLike]) -> list["Job"]:
        """Queue jobs in order. If one is malformed, none is queued.

        If Redis refuses one, the error's `accepted` holds the jobs before it.
        """
        ids: list[str] = []
        try:
            with submitting(self._make_row) as make_row:
                self.run(submission.submit_many(make_row, requests, ids))
        except TokenqError as error:
            error.accepted = [Job(self, job_id) for job_id in ids]
            raise
        return [Job(self, job_id) for job_id in ids]

    def job(self, job_id: str) -> "Job":
        """A handle on a job from any process. Its methods raise JobNotFound if there is none."""
        return Job(self, check_id(job_id))

    def results(
        self, jobs: Iterable["Job"], timeout: float | None = None
    ) -> Generator[Result, None, None]:
        """Each job's result, in order, however it ended. `timeout` is for each job."""
        return self.follow(following.results((job.id for job in jobs), timeout, self.settings))

    def failed(self, limit: int = 100) -> list[JobInfo]:
        """The latest failed jobs that have not been retried."""
        return self.run(listing.failed(limit))

    def jobs(self, **filters: Unpack[Filters]) -> Generator[JobInfo, None, None]:
        """Waiting, running and archived jobs, the newest first, fetched a page at a time."""
        cursor = None
        while True:
            page = self.jobs_page(cursor=cursor, **filters)
            yield from page.jobs
            if not (cursor := page.cursor):
                return

    def jobs_page(
        self, *, limit: int = 100, cursor: str | None = None, **filters: Unpack[Filters]
    ) -> JobPage:
        """One page of `jobs`. Its `cursor`, with the same filters, gives the next."""
        wanted = JobFilter.model_validate({"limit": limit, "cursor": cursor, **filters})
        return self.run(listing.page(wanted))

    def archive(self) -> ArchiveStatus | None:
        """The archivers and their lag, or None if the fleet has no archive."""
        return self.run(archive.status())

    def forget_archive(self) -> None:
        """Go on without an archive, once the archivers are stopped. Its database is untouched."""
        self.run(archive.forget())

    def models(self) -> list[ModelStatus]:
        """Each known model, with its queues and workers."""
        return self.run(models.overview())

    def register_model(self, name: str, aliases: Iterable[str] = ()) -> None:
        """Accept jobs for a model before any worker has started with it.

        New jobs for `aliases` go to it as well, also where they were names of another model.
        """
        self.run(models.register(name, None, aliases, "move"))

    def forget_model(self, name: str) -> None:
        """Stop accepting jobs for a model or adapter that has no workers and no jobs."""
        self.run(models.forget(name))

    def pause_model(self, name: str) -> str:
        """Start no more of a model's jobs. Running ones finish, and new ones are accepted.

        An adapter or a served name stands for its whole model, which is returned.
        """
        return self.run(models.set_paused(name, True))

    def resume_model(self, name: str) -> str:
        """Undo `pause_model`."""
        return self.run(models.set_paused(name, False))

    def close(self) -> None:
        if link := self._links.pop(os.getpid(), None):
            store, subscriber = link
            store.close()
            asyncio.run_coroutine_threadsafe(subscriber.close(), background_loop()).result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def run(self, operation: Operation[T]) -> T:
        """Carry out one of the store's verbs."""
        return self._link()[0].run(operation)

    def follow(self, operation: Following[T]) -> Generator[T, None, None]:
        """Carry out one of `tokenq.following`."""
        store, subscriber = self._link()
        woken = threading.Event()
        subscription: Subscription | None = None
        reply: object = None
        try:
            while True:
                effect, reply = operation.send(reply), None
                if isinstance(effect, Wait):
                    subscriber.check_open()
                    woken.wait(effect.seconds)
                    woken.clear()
                elif isinstance(effect, Call):
                    reply = store.call(effect, self.settings.read_patience)
                elif isinstance(effect, Listen):
                    on_subscriber = background_loop().call_soon_threadsafe
                    if subscription:
                        on_subscriber(subscriber.remove, subscription)
                    reply = subscription = Subscription(effect.channel, woken.set)
                    on_subscriber(subscriber.add, subscription)
                else:
                    yield effect
        except StopIteration:
            return
        finally:
            if subscription:
                on_subscriber(subscriber.remove, subscription)

    def _link(self) -> tuple[Store, Subscriber]:
        """This process's connections. A forked child makes its own."""
        pid = os.getpid()
        link: tuple[Store, Subscriber] = self._links.get(pid) or self._links.setdefault(
            pid, (Store(self.settings), Subscriber(self._address))
        )
        return link


class Job(BaseJob[Client]):
    __slots__ = ()

    def stream(
        self, after: int = 0, timeout: float | None = None, *, appears_within: float = 0
    ) -> Generator[Event, None, None]:
        """Each event with a `seq` above `after`, once and in order, up to `done`.

        `after` may also be an event's `cursor`, which is the better one to store.
        `timeout` is the longest wait for the next event. A job that does not exist yet, such as a
        Celery task just sent, gets `appears_within` seconds before it counts as not found.
        """
        settings = self._client.settings
        return self._client.follow(
            following.events(self.id, after, timeout, settings, appears_within)
        )

    def stream_text(
        self, index: int = 0, timeout: float | None = None
    ) -> Generator[str, None, None]:
        """The text of one choice, piece by piece. Raises as `result` does, and on a reset."""
        cursor = following.TextCursor(index)
        for event in self.stream(timeout=timeout):
            yield from (delta.text for delta in cursor.deltas(event) if delta.text)
        if cursor.went_wrong:
            self.result()

    def stream_to(self, streamer: Streamer, index: int = 0, timeout: float | None = None) -> Result:
        """Write one choice's tokens to a streamer, which may end the job, and return the result."""
        feeder, ending = Feeder(streamer, index), None
        try:
            with closing(self.stream(timeout=timeout)) as events:
                for event in events:
                    if ending := feeder.feed(event):
                        self._client.run(jobs.end_one(self.id, ending))
                        break
        finally:
            streamer.end()
        [result] = self._client.results([self])
        return result if ending else following.usable(result)

    def result(self, timeout: float | None = None) -> Result:
        """Wait for the end. Raises JobFailed, JobCancelled or JobExpired if it came to that."""
        [result] = self._client.results([self], timeout)
        return following.usable(result)

    def status(self) -> State:
        return self._client.run(jobs.fetch(self.id, ("state",))).state

    def info(self) -> JobInfo:
        """The state, attempts, times and error, without the output."""
        return self._client.run(jobs.fetch(self.id, INFO_FIELDS)).info()

    def request(self) -> dict[str, Any] | None:
        """The fields that were submitted, or None if they have not been kept."""
        return self._client.run(jobs.request(self.id))

    def stop(self) -> State:
        """End now and keep the output so far. Returns the state in which the job ended."""
        return self._client.run(jobs.end_one(self.id, State.STOPPED))

    def cancel(self) -> State:
        """End now and discard the output. Returns the state in which the job ended."""
        return self._client.run(jobs.end_one(self.id, State.CANCELLED))

    def delete(self) -> None:
        """Cancel if need be, and remove the request, events, result and idempotency key."""
        self._client.run(jobs.delete_one(self.id))

    def retry(self) -> "Job":
        """Submit a failed job's request as a new job. Asking twice gives the same new job."""
        with submitting(self._client._make_row) as make_row:
            return Job(self._client, self._client.run(submission.retry(make_row, self.id)))
