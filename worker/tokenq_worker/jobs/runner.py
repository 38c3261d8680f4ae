"""Runs one claimed job: validate, generate, publish, settle."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, field

from pydantic import ValidationError

from tokenq_schemas import limits
from tokenq_schemas.errors import (
    InvalidRequest,
    RedisUnavailable,
    TokenqError,
    describe,
    wrong_kind,
)
from tokenq_schemas.parsing import parse_json
from tokenq_schemas.requests import Priority, Request, parse_request, salt_of
from tokenq_schemas.sizes import check_size
from tokenq_store.redis import jobs, pieces
from tokenq_store.redis.connection import AsyncStore
from tokenq_store.redis.records import check_format
from tokenq_worker.engines.protocol import Diverged, Engine, EngineDead
from tokenq_worker.formatters.formatting import FormatterError
from tokenq_worker.formatters.registry import Formatters
from tokenq_worker.jobs.deltas import DeltaMaker
from tokenq_worker.jobs.job import Job
from tokenq_worker.jobs.top_documents import top_documents
from tokenq_worker.logs import log, without_text
from tokenq_worker.scheduling.admission import Admission
from tokenq_worker.settings import WorkerSettings


@dataclass(slots=True)
class Tally:
    """What this worker has done, for its reports and metrics."""

    tokens: int = 0
    first_token_observers: list[Callable[[Priority, float], None]] = field(default_factory=list)
    """Each is told a job's priority and its seconds from submit to first token."""


@dataclass(frozen=True, slots=True)
class Runner:
    store: AsyncStore
    engine: Engine
    admission: Admission
    formatters: Formatters
    settings: WorkerSettings
    tally: Tally
    on_engine_death: Callable[[], None]
    _reading: asyncio.Lock = field(default_factory=asyncio.Lock)
    """One large read at a time, so that many do not crowd out the writer."""

    async def run(self, job: Job) -> None:
        try:
            if pieces.is_stub(job.claim.request):
                request = await self._read_large(job)
            else:
                request = self._validate(job, job.claim.request)
            if job.claim.start != "new" and not await self._read_earlier(job):
                job.buffer.hand_back("rewound")
                return
            await self.admission.turn(job)
            await self._generate(job, request)
            job.buffer.complete()
        except EngineDead:
            job.buffer.hand_back("engine_died")
            self.on_engine_death()
        except RedisUnavailable as error:
            self._fail(job, "storage_error", "its events could not be read from Redis", error)
        except TokenqError as error:
            self._fail(job, "invalid_request", str(error), error)
        except FormatterError as error:
            self._fail(job, "formatter_error", str(error), error.__cause__ or error)
        except Exception as error:
            self._fail(job, "engine_error", f"{type(error).__name__}: {error}", error)

    async def _read_large(self, job: Job) -> Request:
        async with self._reading:
            reading = pieces.read(job.claim.job_id, "request", job.claim.request)
            stored = await self.store.run(reading, math.inf)
        return await asyncio.to_thread(self._validate, job, stored or "")

    def _validate(self, job: Job, stored: str) -> Request:
        """Again, because anyone can write to Redis."""
        check_format(job.claim.format)
        if (size := len(stored)) > limits.MAX_BODY_BYTES:
            raise InvalidRequest(f"the request is over {limits.MAX_BODY_BYTES} bytes")
        try:
            request = parse_request(parse_json(stored.encode()))
        except ValidationError as error:
            raise InvalidRequest(describe(error)) from None
        except ValueError:
            raise InvalidRequest("the stored request is not JSON") from None
        check_size(request, size)
        # The record's model, because the client may have filled it in from its settings.
        model = job.claim.model
        if model != self.settings.model and model not in self.engine.info.aliases:
            raise InvalidRequest(f"model: the worker that took the job has no adapter {model}")
        if request.kind != self.engine.info.kind:  # it came before the model had first loaded
            raise wrong_kind(model, self.engine.info.kind, request.kind)
        if request.webhook and request.webhook not in self.settings.webhooks:
            raise InvalidRequest(f"webhook: the worker has no endpoint named {request.webhook}")
        return request.model_copy(update={"model": model, "cache_salt": salt_of(request)})

    async def _read_earlier(self, job: Job) -> bool:
        """Loads what earlier attempts published. Returns whether Redis still has all of it."""
        claim, buffer = job.claim, job.buffer
        while (count := len(buffer.earlier)) < claim.seq:
            async with self._reading:
                reading = jobs.read_log(claim.job_id, count + 1, claim.seq - count)
                if not ((page := await self.store.run(reading, math.inf)) and page.events):
                    return False
                buffer.add_earlier(page.events)
        return True

    async def _generate(self, job: Job, request: Request) -> None:
        request, formatting = self.formatters.prepare(job.claim.job_id, request, self.engine.info)
        if not request.stream:
            job.buffer.on_delta = None
        deltas = DeltaMaker(request, job.buffer, formatting)
        try:
            await self._publish(job, request, deltas)
        except Diverged:
            log.warning("the job's tokens do not fit this model", job_id=job.claim.job_id)
            deltas.start_over()
            await self._publish(job, request, deltas)

    async def _publish(self, job: Job, request: Request, deltas: DeltaMaker) -> None:
        job_id, tally = job.claim.job_id, self.tally
        per_choice = request.sequences // request.choices
        self.admission.end_choices(job, per_choice * len(job.buffer.progress.finishes))
        job.in_engine = True
        steps_of_job = self.engine.generate(job_id, request, deltas.sent, job.ahead)
        if request.kind == "rerank" and request.top_n:
            steps_of_job = top_documents(steps_of_job, request.top_n, bool(deltas.sent))
        async with aclosing(steps_of_job) as steps:
            async for step in steps:
                if not job.started:
                    self.admission.mark_started(job, step.prompt)
                if step.prompt:
                    self._observe_first_token(job)
                    job.own_tokens += len(step.prompt.token_ids) - step.prompt.cached_tokens
                if step.finish_reason and str(step.index) not in job.buffer.progress.finishes:
                    self.admission.end_choices(job, per_choice)
                count = len(step.token_ids)
                job.own_tokens += count
                tally.tokens += count
                deltas.add(step)
                job.advanced = deltas.advanced
                if job.advanced:
                    job.generated += count
                    if job is self.admission.suspect:
                        self.admission.clear_if_advancing(job)

    def _observe_first_token(self, job: Job) -> None:
        if not job.buffer.progress.prompts:
            seconds = job.claim.age_us / 1e6 + time.monotonic() - job.claimed_at
            job.first_token = seconds
            for observe in self.tally.first_token_observers:
                observe(job.claim.priority, seconds)

    def _fail(self, job: Job, code: str, message: str, cause: BaseException) -> None:
        details = {} if code == "invalid_request" else without_text(cause)
        log.warning("job failed", job_id=job.claim.job_id, code=code, **details)
        job.buffer.fail(code, message)
