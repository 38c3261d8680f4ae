"""Megabytes of images pass through a Redis that takes no large value, as they would block it."""

import random

import pytest
from PIL import Image

from harness.gateway import Gateway
from harness.images import data_url, saved
from harness.processes import wait_until
from tokenq_schemas import limits
from tokenq_store.redis.scripts import CALL_BYTES

pytestmark = pytest.mark.slow


def showing(url):
    return [{"role": "user", "content": [{"type": "input_image", "image_url": url}]}]


def test_a_chain_with_a_large_image_is_run_stored_followed_and_retried(own_stack, own_redis):
    redis, client = own_redis.redis, own_stack.client
    redis.config_set("proto-max-bulk-len", 2 * CALL_BYTES)
    worker, gateway = own_stack.worker(wait=False), Gateway(own_stack, log_ttl=0.05)
    responses = gateway.openai().responses
    noise = Image.frombytes("RGB", (1500, 1500), random.Random(0).randbytes(3 * 1500**2))
    url = data_url(saved(noise, "BMP"))
    assert len(url) > limits.MAX_REQUEST_BYTES
    worker.wait_for_phase("ready")

    def is_empty():
        names = redis.keys(f"{own_stack.prefix}:job:*") + redis.keys(f"{own_stack.prefix}:staged:*")
        return sum(redis.memory_usage(name, samples=0) or 0 for name in names) < CALL_BYTES

    responses.create(model="", input=showing(url))
    assert is_empty()  # with no archiver, no input is kept

    own_stack.archiver()
    first = responses.create(model="", input=showing(url))
    wait_until(is_empty)
    second = responses.create(model="", input="And now?", previous_response_id=first.id)
    [item, *_] = responses.input_items.list(second.id, order="asc").data
    assert item.content[0].image_url == url

    name = responses.create(
        model="", input="!invalid", previous_response_id=first.id, background=True
    ).id
    failed = client.job(name.removeprefix("resp_"))
    wait_until(is_empty)  # so it is read from the archive
    assert failed.request()["messages"][0]["content"][0]["image_url"]["url"] == url
    [again] = client.results([failed.retry()])
    assert "the script refuses it" in again.error.message
