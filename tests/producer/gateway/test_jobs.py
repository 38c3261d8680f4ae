"""The jobs API."""

from itertools import islice

import pytest

from harness.gateway import Gateway, data_of
from harness.processes import wait_until
from tests.support.streams import check_stream
from tokenq_schemas.events import EVENT
from tokenq_schemas.results import Result
from tokenq_worker.engines.fake import expected_text, expected_vector


def submit(http, **fields):
    response = http.post("/v1/jobs", json={"prompt": "hello"} | fields)
    assert response.status_code == 202, response.text
    return response.headers["location"]


def test_submit_then_wait_for_the_result(http):
    response = http.post("/v1/jobs", json={"prompt": "hello", "metadata": {"row": 7}})
    assert response.status_code == 202
    assert response.headers["location"] == f"/v1/jobs/{response.json()['job_id']}"
    result = http.get(response.headers["location"], params={"wait": 30}).json()
    assert (result["status"], result["metadata"]) == ("completed", {"row": 7})
    assert result["choices"][0]["text"] == expected_text("hello")


def test_a_job_can_embed(http):
    job = http.post("/v1/jobs", json={"input": "one", "model": "embedder"}).headers["location"]
    assert http.get(f"{job}?wait=30").json()["choices"][0]["embedding"] == expected_vector("one")


def test_a_wait_that_runs_out_gives_the_state(http):
    job = submit(http, model="idle")
    for wait in (0, 0.05):
        info = http.get(job, params={"wait": wait}).json()
        assert (info["status"], "choices" in info) == ("queued", False)
    assert http.post(f"{job}/cancel").json()["status"] == "cancelled"


def test_a_failed_job_is_an_answer_and_not_an_http_error(http):
    response = http.get(submit(http, prompt="!invalid"), params={"wait": 30})
    assert (response.status_code, response.json()["error"]["code"]) == (200, "invalid_request")


def test_idempotency_key(http):
    def post(**fields):
        return http.post("/v1/jobs", json=fields, headers={"Idempotency-Key": "order-1"})

    assert post(prompt="a").json()["job_id"] == post(prompt="a").json()["job_id"]
    assert post(prompt="b").status_code == 409
    assert post(prompt="a", idempotency_key="another").status_code == 400


def test_a_reader_resumes_where_it_left_off_and_is_then_told_to_stop(http):
    job, events = submit(http, max_tokens=100), []
    while not events or events[-1].type != "done":
        headers = {"Last-Event-ID": str(len(events))}
        with http.stream("GET", f"{job}/events?after=0", headers=headers) as response:
            assert response.headers["content-type"].startswith("text/event-stream")
            events += map(EVENT.validate_python, islice(data_of(response), 20))
    check_stream(events, Result.model_validate(http.get(job).json()))
    last = len(events)
    assert http.get(f"{job}/events?after={last - 1}").text.startswith(f"id: {last}\ndata: ")
    assert http.get(f"{job}/events", headers={"Last-Event-ID": str(last)}).status_code == 204


def test_stop_keeps_the_output_and_delete_removes_the_job(http):
    job = submit(http, max_tokens=10**6)
    with http.stream("GET", f"{job}/events") as response:
        list(islice(data_of(response), 3))
    result = http.post(f"{job}/stop").json()
    [choice] = result["choices"]
    assert result["status"] == "stopped"
    assert choice["text"] == expected_text("hello", len(choice["token_ids"])) != ""
    assert http.delete(job).status_code == 204
    assert http.get(job).status_code == 404


@pytest.mark.parametrize("job_id", ["none", "%00", "a" * 300, "%E2%82%AC"])
def test_an_unknown_id_is_404_everywhere(http, job_id):
    for route in ("GET ", "GET /events", "POST /stop", "POST /cancel", "POST /token", "DELETE "):
        method, path = route.split(" ")
        response = http.request(method, f"/v1/jobs/{job_id}{path}")
        assert (response.status_code, response.json()["error"]["code"]) == (404, "job_not_found")


@pytest.mark.parametrize(
    ("body", "kind", "status", "says"),
    [
        (b'{"prompt": "a"', "application/json", 400, "not JSON"),
        (b"[]", "application/json", 400, "JSON object"),
        (b"[" * 10_000, "application/json", 400, "not JSON"),
        ('{"prompt": "a"}'.encode("utf-16"), "application/json", 400, "UTF-8"),
        (b'{"prompt": "a"}', "text/plain", 415, "application/json"),
        ('{"prompt": "a"}\r\n'.encode("utf-8-sig"), "Application/JSON; charset=utf-8", 202, "job"),
    ],
    ids=["cut", "list", "deep", "utf-16", "text", "bom"],
)
def test_bodies(http, body, kind, status, says):
    response = http.post("/v1/jobs", content=body, headers={"content-type": kind})
    assert (response.status_code, says in response.text) == (status, True)


@pytest.mark.slow
def test_a_full_queue_no_worker_and_an_expired_log(stack):
    stack.client.register_model("idle")
    http = Gateway(stack, max_queued=1, worker_patience=0.1, log_ttl=0.01).http
    refused = http.post("/v1/completions", json={"prompt": "a", "stream": True})
    assert (refused.status_code, refused.json()["error"]["code"]) == (503, "no_worker")

    job = submit(http)  # there is room, as the refused request took its job with it
    for route in ("/v1/jobs", "/v1/completions"):
        response = http.post(route, json={"prompt": "a"})
        assert (response.status_code, response.headers["retry-after"]) == (429, "1")

    with http.stream("GET", f"{job}/events") as response:  # a reader outwaits worker_patience
        lines = response.iter_lines()
        assert ": keep-alive" in lines
        stack.worker(model="idle")
        assert any('"status":"completed"' in line for line in lines)
    wait_until(lambda: http.get(f"{job}/events?after=1").status_code == 410)
    assert list(data_of(http.get(f"{job}/events")))[1]["text"] == expected_text("hello")
