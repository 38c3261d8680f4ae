"""An app with OpenTelemetry set up. It prints the trace of each thing that it does."""

import asyncio
import json
import sys
from contextlib import contextmanager, suppress

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from tokenq import AsyncClient, Client, JobFailed
from tokenq.batch import Batch

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
prompt, rows = sys.argv[1:]
request, traces = {"prompt": prompt, "max_tokens": 3}, {}


@contextmanager
def doing(name):
    with trace.get_tracer("app").start_as_current_span("request") as span:
        traces[name] = f"{span.get_span_context().trace_id:032x}"
        yield


def failed_job(client):
    job = client.submit(prompt=f"!fail:1 {prompt}", max_tokens=3)
    with suppress(JobFailed):
        job.result()
    return job


async def main(client, other):
    with doing("sync"):
        first = client.submit(**request, idempotency_key="once", metadata={"note": prompt})
    with doing("again"):
        again = client.submit(**request, idempotency_key="once", metadata={"note": prompt})
    assert again.id == first.id
    with doing("async"):
        await other.submit(request)
    with doing("sync many"):
        client.submit_many([request] * 2)
    with doing("async many"):
        await other.submit_many([request] * 2)
    failed = failed_job(client), failed_job(client)
    with doing("sync retry"):
        failed[0].retry()
    with doing("async retry"):
        await other.job(failed[1].id).retry()
    with doing("refused"), suppress(ValueError):
        client.submit(prompt=prompt, priority=prompt)
    with doing("batch"):
        assert Batch(f"{rows}.out.jsonl", client).run(rows).succeeded == 1
    await other.close()


asyncio.run(main(Client(), AsyncClient()))
print(json.dumps(traces))
