"""What the tests of traces share."""

from harness.stack import MODEL
from tokenq_schemas import tracing
from tokenq_schemas.requests import parse_request
from tokenq_store.redis import submission

SECRET = "xyzzy"
CHAT = {"model": MODEL, "messages": [{"role": "user", "content": SECRET}], "max_tokens": 3}
JOB = [
    ("tokenq.job", "tokenq.submit"),
    ("tokenq.queue", "tokenq.job"),
    ("tokenq.attempt", "tokenq.job"),
    ("tokenq.first_token", "tokenq.attempt"),
]


def family(spans):
    """Each span's name with its parent's."""
    names = {span.id: span.name for span in spans}
    return sorted((span.name, names.get(span.parent, "")) for span in spans)


def named(spans, name):
    return [span for span in spans if span.name == f"tokenq.{name}"]


def submit(stack, parent, **fields):
    stored = tracing.fields_of(parent.traceparent)
    row = submission.RowMaker(stack.client.settings)(parse_request(fields), **stored)
    return stack.client.job(stack.client.run(submission.submit(row)))
