import shutil
import subprocess

import pytest

from harness.processes import ROOT, wait_until
from harness.stack import MODEL
from tokenq_worker.engines.fake import expected_text

pytestmark = pytest.mark.slow


@pytest.fixture
def subscribe(own_stack, tmp_path):
    folder, started = shutil.copytree(ROOT / "examples/node", tmp_path / "node"), []
    subprocess.run(["npm", "install", "--no-audit", "--prefer-offline"], cwd=folder, check=True)
    assert not (folder / "package-lock.json").exists()

    def subscribe(job_id):
        command, env = ["node", "subscribe.mjs", job_id], own_stack.env()
        started.append(subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE))
        return started[-1]

    yield subscribe
    for process in started:
        process.kill()
        process.wait()


def outcome(process):
    return process.communicate(timeout=60)[0].decode(), process.returncode


def test_it_gets_everything_whenever_it_starts(own_stack, own_redis, subscribe):
    own_stack.worker()
    redis, prefix, whole = own_redis.redis, own_stack.prefix, (expected_text("a", 600) + "\n", 0)
    early = subscribe("mine")
    wait_until(lambda: redis.pubsub_channels(f"{prefix}:events:mine"))
    job = own_stack.client.submit(prompt="a", max_tokens=600, job_id="mine")
    wait_until(lambda: redis.xlen(f"{prefix}:log:mine") > 20)
    midway = subscribe("mine")
    redis.client_kill_filter(_type="pubsub")
    job.result(60)
    assert [outcome(process) for process in (early, midway, subscribe("mine"))] == [whole] * 3

    redis.delete(f"{prefix}:log:mine")  # as when it expires
    assert outcome(subscribe("mine")) == whole

    failing = own_stack.client.submit(prompt="!fail:2")
    assert outcome(subscribe(failing.id)) == (expected_text("!fail:2", 2) + "\n", 1)


def test_it_starts_again_when_redis_loses_a_claim(own_stack, own_redis, subscribe):
    own_stack.client.register_model(MODEL)
    job = own_stack.client.submit(prompt="!random", max_tokens=500)
    with own_redis.losing_writes():
        reader = subscribe(job.id)
        wait_until(own_redis.redis.pubsub_channels)
        own_stack.worker("--step", "0.005")
        assert reader.stdout.read(10)
    assert reader.stdout.read().decode().endswith(f"[starting again]\n{job.result().text}\n")
