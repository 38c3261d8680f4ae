"""The gateway as a process: start, stop, outages and what it logs."""

import signal
import subprocess
from itertools import islice

import openai
import pytest

from harness.gateway import Gateway, data_of
from harness.stack import MODEL
from tokenq.programs import command_of
from tokenq_worker.engines.fake import expected_text

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("flags", "settings", "says"),
    [
        (["--host", "0.0.0.0"], {}, "TOKENQ_API_KEYS"),
        (["--host", "0.0.0.0"], {"api_keys": " , "}, "TOKENQ_API_KEYS"),
        ([], {"cors_origins": "*"}, "cors_origins"),
        ([], {}, "choose another --host or --port"),
    ],
)
def test_it_refuses_to_start(fleet, gateway, flags, settings, says):
    command = [*command_of("gateway"), "--port", str(gateway.port), *flags]  # a port in use
    done = subprocess.run(command, env=fleet.env(**settings), capture_output=True, text=True)
    assert (done.returncode != 0, says in done.stderr) == (True, True), done.stderr
    assert "Traceback" not in done.stderr


def test_sigterm_lets_readers_resume_elsewhere_and_cancels_what_outlasts_the_grace(fleet, keyed):
    first = Gateway(fleet, model=MODEL, api_keys="ann-key", keep_alive=0.2, gateway_grace=1)
    http, other = first.client("ann-key"), keyed.client("ann-key")
    body = {"prompt": "a", "max_tokens": 10**6}
    job = http.post("/v1/jobs", json=body).headers["location"]
    token = http.post(f"{job}/token").json()["token"]
    with (
        http.stream("GET", f"{job}/events") as reading,
        http.stream("POST", "/v1/completions", json=body | {"stream": True}) as completing,
    ):
        first.signal(signal.SIGTERM)
        seen = list(data_of(reading))
        *_, last, _ = data_of(completing)
    first.wait()
    assert last["error"]["code"] == "shutting_down"
    assert other.get(f"/v1/jobs/{completing.headers['x-job-id']}").json()["status"] == "cancelled"
    assert "Traceback" not in first.log

    assert other.post(f"{job}/stop").json()["status"] == "stopped"
    seen += data_of(keyed.http.get(f"{job}/events", params={"after": len(seen), "token": token}))
    assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1))
    assert seen[-1]["type"] == "done"


def test_a_stream_outlives_redis_and_an_outage_is_a_503(own_stack, own_redis):
    own_stack.worker()
    gateway = Gateway(own_stack, call_patience=0)
    api = gateway.openai()
    stream = api.completions.create(model=MODEL, prompt="a", max_tokens=500, stream=True)
    chunks = list(islice(stream, 3))
    own_redis.kill()
    for response in (gateway.http.get("/health"), gateway.http.get("/v1/jobs/a")):
        assert (response.status_code, str(own_redis.port) in response.text) == (503, False)
    own_redis.start()
    chunks += stream
    assert "".join(chunk.choices[0].text for chunk in chunks) == expected_text("a", 500)


def test_a_stream_outlives_its_worker_and_never_doubles_text(stack):
    worker = stack.worker(lease=1)
    api = Gateway(stack).openai()
    fields = {"model": MODEL, "max_tokens": 1500, "stream": True}
    steady = api.completions.create(prompt="a", **fields)
    sampled = api.completions.create(prompt="!random", presence_penalty=1, **fields)
    changing = api.completions.create(prompt="!swapped", **fields)
    worker.kill()
    stack.worker(lease=1)
    assert "".join(chunk.choices[0].text for chunk in steady) == expected_text("a", 1500)
    text = "".join(chunk.choices[0].text for chunk in sampled)
    assert text == stack.client.job(sampled.response.headers["x-job-id"]).result().text
    with pytest.raises(openai.APIError) as caught:
        list(changing)
    assert caught.value.code == "stream_reset"
    assert stack.client.job(changing.response.headers["x-job-id"]).status() == "cancelled"


def test_no_prompt_key_or_token_is_logged(keyed):
    marker, http = "MARKER-7f3a", keyed.client("ann-key")
    for fields, status in [({}, 200), ({"prompt": f"{marker} !fail:0"}, 500), ({"n": marker}, 400)]:
        for stream in (False, True):
            body = {"prompt": marker, "stream": stream} | fields
            assert http.post("/v1/completions", json=body).status_code == status
    job = http.post("/v1/jobs", json={"prompt": marker}).headers["location"]
    token = http.post(f"{job}/token").json()["token"]
    assert marker not in keyed.http.get(job, params={"token": token, "wait": 30}).text
    for secret in (marker, expected_text(marker, 3), "ann-key", token, "Traceback"):
        assert secret not in keyed.log
