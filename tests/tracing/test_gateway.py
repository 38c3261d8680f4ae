"""Traces and request ids over HTTP."""

import json

import httpx
import pytest

from harness.processes import wait_until
from harness.stack import MODEL
from tests.support.traces import CHAT, JOB, SECRET, family, named


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("/v1/chat/completions", CHAT),
        ("/v1/chat/completions", CHAT | {"stream": True}),
        ("/v1/completions", {"prompt": SECRET}),
        ("/v1/embeddings", {"model": "embedder", "input": SECRET}),
        ("/v1/rerank", {"model": "reranker", "query": SECRET, "documents": [SECRET]}),
        ("/v1/responses", {"model": MODEL, "input": SECRET, "max_output_tokens": 16}),
        ("/v1/messages", CHAT),
        ("/v1/messages/count_tokens", {"model": MODEL, "messages": CHAT["messages"]}),
        ("/v1/jobs", CHAT),
    ],
)
def test_every_route_that_makes_a_job_follows_traceparent(traced, parent, route, body):
    headers = parent.headers | {"x-request-id": "mine"}
    answer = traced.gateway.http.post(f"{route}?token={SECRET}", json=body, headers=headers)
    assert answer.raise_for_status().headers.get_list("x-request-id") == ["mine"]
    expected = [(f"POST {route}", ""), ("tokenq.submit", f"POST {route}"), *JOB]
    server, *_ = spans = traced.collector.trace(parent.trace, len(expected))
    assert family(spans) == sorted(expected)
    assert (server.parent, server.attributes["tokenq.request.id"]) == (parent.id, "mine")
    [whole] = named(spans, "job")
    assert whole.attributes["tokenq.job.id"] == server.attributes["tokenq.job.id"]
    assert (server.service, whole.service) == ("tokenq-gateway", "tokenq-worker")
    assert {span.state for span in spans} == {"vendor=1"}
    assert SECRET.encode() not in traced.collector.received


def test_only_a_sampled_job_has_a_field_for_it(traced, redis_server, parent):
    traced.client.register_model("idle")

    def stored(traceparent):
        body, headers = {"prompt": "a", "model": "idle"}, {"traceparent": traceparent}
        job_id = traced.gateway.http.post("/v1/jobs", json=body, headers=headers).json()["job_id"]
        return redis_server.redis.hexists(f"{traced.prefix}:job:{job_id}", "trace")

    assert stored(parent.traceparent)
    assert stored("not a traceparent")  # the gateway begins a trace
    assert not stored(parent.traceparent[:-1] + "0")


@pytest.mark.parametrize(
    ("sent", "kept"),
    [
        (b'a "b" <i>%s</i>', 'a "b" <i>%s</i>'),
        (b"\xff\xc2\x85\tb", "%FF%C2%85%09b"),
        (b"x" * 5000, "x" * 200),
    ],
    ids=["markup", "bytes", "long"],
)
def test_a_request_id_is_returned_and_logged_as_text(traced, sent, kept):
    gateway = traced.gateway
    answer = gateway.http.get(f"/v1/jobs/{SECRET}", headers={b"x-request-id": sent})
    assert (answer.status_code, answer.headers["x-request-id"]) == (404, kept)
    line = {
        "http.request.method": "GET",
        "tokenq.request.id": kept,
        "http.response.status_code": 404,
        "http.route": "/v1/jobs/{job_id}",
    }
    wait_until(lambda: f"request {json.dumps(line)}\n" in gateway.log, 30)


def test_a_request_id_is_kept_with_traces_off(fake):
    with httpx.Client(base_url=fake.url, trust_env=False, verify=False) as http:
        body = {"model": "fake", "prompt": "a"}
        own = http.post("/v1/completions", json=body, headers={"x-request-id": "mine"}).headers
        other = http.post("/v1/completions", json=body).headers
    assert (own["x-request-id"], other["x-request-id"]) == ("mine", other["x-job-id"])
