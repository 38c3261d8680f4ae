"""A job's story as spans: each wait in the queue, each attempt, and the first token."""

from opentelemetry.context import Context
from opentelemetry.trace import SpanKind, StatusCode, Tracer, set_span_in_context

from tokenq_schemas.tracing import context_of
from tokenq_store.redis.traces import Story

_HARMLESS = ("preempted", "shutdown", "rewound")
_Attributes = dict[str, str | int | None]


def add_spans(tracer: Tracer, story: Story) -> None:
    def add(
        name: str,
        parent: Context,
        start: float,
        end: float,
        attributes: _Attributes,
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> Context:
        known = {key: value for key, value in attributes.items() if value is not None}
        span = tracer.start_span(name, parent, kind, known, start_time=_nanoseconds(start))
        if "error.type" in known:
            span.set_status(StatusCode.ERROR)
        span.end(_nanoseconds(max(start, end)))
        return set_span_in_context(span)

    job, timings = story.job, story.job.timings
    since, ended = job.created_at, job.created_at + (timings.total or 0)
    first_token = timings.first_token and job.created_at + timings.first_token
    parent = context_of(story.trace)
    whole = add("tokenq.job", parent, since, ended, _describe(story), SpanKind.CONSUMER)
    number = 0
    for run in job.runs:
        if run.number == number + 1:  # of a long story, Redis drops the middle
            add("tokenq.queue", whole, since, run.started_at, {})
        since, number = run.ended_at or ended, run.number
        error = run.moved or (job.error.code if job.error else None)
        attributes: _Attributes = {
            "tokenq.attempt": number,
            "tokenq.worker": run.worker,
            "tokenq.moved": run.moved,
            "error.type": None if error in _HARMLESS else error,
        }
        attempt = add("tokenq.attempt", whole, run.started_at, since, attributes)
        if first_token and _nanoseconds(first_token) <= _nanoseconds(since):
            add("tokenq.first_token", attempt, run.started_at, first_token, {})
            first_token = None
    if not job.runs or job.runs[-1].moved:  # it ended while it waited
        add("tokenq.queue", whole, since, ended, {})


def _describe(story: Story) -> _Attributes:
    job = story.job
    return {
        "tokenq.job.id": job.job_id,
        "tokenq.job.status": job.status.value,
        "tokenq.priority": job.priority,
        "tokenq.tenant": job.tenant,
        "gen_ai.request.model": job.model,
        "gen_ai.usage.input_tokens": story.prompt_tokens,
        "gen_ai.usage.cache_read.input_tokens": story.cached_tokens,
        "gen_ai.usage.output_tokens": story.completion_tokens,
        "error.type": job.error.code if job.error else None,
    }


def _nanoseconds(unix_time: float) -> int:
    """By way of Redis's microseconds, which a float holds exactly enough."""
    return round(unix_time * 1e6) * 1000
