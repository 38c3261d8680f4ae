"""Chats with images through each interface. The fake engine decodes them as a real one does."""

import base64
import random
import select
import socket

import httpx
import pytest
from PIL import Image
from pydantic import ValidationError

from harness.images import about, data_url, picture, saved
from tests.support.command import run
from tokenq import GenerationRequest, InvalidRequest, JobFailed, image_part
from tokenq_schemas import limits
from tokenq_schemas.images import IMAGE_TOKENS

PNG = saved(picture())


def bodies(url):
    """For each route, a request with this image."""
    source = {"type": "url", "url": url}
    if url.startswith("data:image/png;base64,"):
        source = {"type": "base64", "media_type": "image/png", "data": url.partition(",")[2]}
    return {
        "/v1/jobs": {"messages": about(url)},
        "/v1/chat/completions": {"messages": about(url)},
        "/v1/responses": {
            "model": "",
            "input": [{"role": "user", "content": [{"type": "input_image", "image_url": url}]}],
        },
        "/v1/messages": {
            "max_tokens": 9,
            "messages": [{"role": "user", "content": [{"type": "image", "source": source}]}],
        },
    }


@pytest.fixture
def http(fake):
    with httpx.Client(base_url=fake.url, trust_env=False, timeout=60) as client:
        yield client


def test_the_clients_take_a_file(client):
    messages = [{"role": "user", "content": [image_part(PNG)]}]
    assert client.submit(messages=messages, max_tokens=2).result().usage.completion_tokens == 2


def test_the_command_takes_files(tmp_path, served):
    (file := tmp_path / "a.png").write_bytes(PNG)
    assert run(served, "submit", "--image", file, "What?", "--wait").code == 0
    run(served, "submit", "--image", tmp_path / "no.png", "What?").refused(2, "cannot read")


def test_every_route_takes_an_image(fake, http):
    for path, body in bodies(data_url(PNG)).items():
        assert http.post(path, json=body).is_success, path
    assert [len(request.images) for request in fake.submitted] == [1] * 4


def test_nothing_is_fetched_and_no_file_is_read(fake, http, tmp_path):
    (file := tmp_path / "picture").write_bytes(PNG)
    with socket.create_server(("127.0.0.1", 0)) as server:
        place = f"127.0.0.1:{server.getsockname()[1]}/a.png"
        urls = [f"http://{place}", f"//{place}", f"data:image/png;base64,http://{place}"]
        for url in [*urls, file.as_uri()]:
            with pytest.raises(ValidationError, match="nothing is fetched"):
                fake.client.submit(messages=about(url))
            for path, body in bodies(url).items():
                answer = http.post(path, json=body)
                assert (answer.status_code, "fetched" in answer.text) == (400, True), path
        with pytest.raises((JobFailed, ValidationError)):  # a path can look like base64
            fake.client.submit(messages=about(str(file))).result()
        assert select.select([server], [], [], 0)[0] == []


def test_a_worker_checks_again_what_was_written_to_redis(fake):
    with socket.create_server(("127.0.0.1", 0)) as server:
        messages = about(f"http://127.0.0.1:{server.getsockname()[1]}/a.png")
        unchecked = GenerationRequest.model_construct(messages=messages)
        with pytest.raises(JobFailed, match="nothing is fetched"):
            fake.client.submit(unchecked).result()
        assert select.select([server], [], [], 0)[0] == []


def test_a_large_photo_fits(http):
    noise = Image.frombytes("RGB", (4032, 3024), random.Random(0).randbytes(3 * 4032 * 3024))
    photo = saved(noise, "JPEG", quality=92)
    assert len(photo) > limits.MAX_REQUEST_BYTES
    body = {"messages": about(f"data:image/jpeg;base64,{base64.encodebytes(photo).decode()}")}
    usage = http.post("/v1/chat/completions", json=body).json()["usage"]
    assert usage["prompt_tokens"] == pytest.approx(IMAGE_TOKENS, abs=20)


def test_images_leave_the_limit_on_text_as_it_is(served):
    with pytest.raises(InvalidRequest, match=f"without its images.* {limits.MAX_REQUEST_BYTES}"):
        served.client.submit(messages=about(data_url(PNG), text="a" * limits.MAX_REQUEST_BYTES))


def test_a_broken_image_fails_its_own_job_by_name(served):
    chats = [about(data_url(PNG), data_url(PNG[:99])), about(data_url(PNG))]
    jobs = served.client.submit_many([{"messages": chat} for chat in chats])
    broken, whole = served.client.results(jobs)
    assert broken.error.code == "invalid_request"
    assert broken.error.message.startswith("messages.0.content.1: the image cannot be read")
    assert whole.status == "completed"
