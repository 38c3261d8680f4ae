"""The OpenAPI document, checked against the gateway by schemathesis."""

import subprocess
import sys

import pytest

from harness.gateway import Gateway

# A schema cannot say which fields exclude each other, so some requests that fit it are refused.
SKIPPED_CHECKS = "positive_data_acceptance"


def test_bodies_are_described(http):
    schemas = http.get("/openapi.json").json()["components"]["schemas"]
    chat = schemas["ChatBody"]["properties"].keys()
    assert {"messages", "temperature", "stream_options", "max_completion_tokens"} <= chat
    assert not {"prompt", "job_id"} & chat


def test_a_wrong_method_is_told_the_right_ones(http):
    response = http.put("/v1/jobs/a")
    assert (response.status_code, response.headers["allow"]) == (405, "GET, DELETE")


@pytest.mark.slow
def test_schemathesis_finds_nothing(stack):
    stack.client.register_model("idle")
    stack.archiver()
    gateway = Gateway(stack, api_keys="key", worker_patience=0.01, max_queued=1)
    full = {"prompt": "fills the key's queue, so that no generated request runs for ever"}
    gateway.client("key").post("/v1/jobs", json=full).raise_for_status()
    done = subprocess.run(
        [
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{gateway.url}/openapi.json"),
            *("--header", "Authorization: Bearer key", "--exclude-checks", SKIPPED_CHECKS),
            *("--seed", "1", "--max-examples", "5", "--phases", "fuzzing", "--no-color"),
        ],
        cwd=stack.folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Traceback" not in gateway.log
