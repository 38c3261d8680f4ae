import re
import shutil
import signal
import socket
import sys

import httpx
import openai
import psutil
import pytest
import redis

from harness.processes import ROOT, Process, free_port, is_running, wait_until
from harness.stack import Stack
from tests.support import batches
from tests.support.command import TOKENQ, run
from tokenq_store.redis.address import Address
from tokenq_worker.engines.fake import expected_text

FREE_PORTS = ["--flower-port", 0, "--gateway-port", 0]


@pytest.fixture
def empty(tmp_path):
    """A stack on a URL at which no Redis answers yet."""
    with Stack(f"redis://:p%20w%22d@127.0.0.1:{free_port()}/0", tmp_path) as stack:
        yield stack


def launch(stack, argv, **env):
    log = stack.folder / f"{free_port()}.log"
    return stack.own(Process(argv, log, stack.env(engine="tokenq_worker.engines.fake:load") | env))


def start_dev(stack, *flags):
    return launch(
        stack, [*TOKENQ, "dev", "--data-dir", stack.folder / "data", *FREE_PORTS, "--fill", *flags]
    )


def ready(dev):
    dev.wait_for(lambda: "In another terminal" in dev.log, timeout=120)
    return psutil.Process(dev.pid).children(recursive=True)


@pytest.mark.slow
def test_it_serves_stops_on_ctrl_c_and_keeps_its_data_through_sigkill(empty):
    dev = start_dev(empty, "--model", "m", "--slots", 7)
    children = ready(dev)
    assert "Loading m" in dev.log
    assert empty.client.models()[0].workers[0].slots == 7

    gateway = re.search(r"Gateway +(\S+)", dev.log)[1]
    answer = httpx.post(f"{gateway}/completions", json={"model": "m", "prompt": "a"}).json()
    assert answer["choices"][0]["text"] == expected_text("a")
    with openai.OpenAI(base_url=gateway, api_key="unused") as api:
        batches.check_output(api, batches.run(api, batches.lines("a", model="m")), "a")
    flower, password = re.search(r"Flower +(\S+) .*password (\S+)\)", dev.log).groups()
    assert httpx.get(flower, auth=("tokenq", password)).status_code == 200
    for child in children:
        assert password not in " ".join(child.cmdline())
        assert {c.laddr.ip for c in child.net_connections() if c.status == "LISTEN"} <= {
            "127.0.0.1"
        }
    with redis.Redis.from_url(empty.url) as server:
        config = server.config_get("appendonly", "maxmemory-policy")
        assert 0 < server.info()["maxmemory"] <= psutil.virtual_memory().total / 4
    assert config == {"appendonly": "yes", "maxmemory-policy": "noeviction"}
    with pytest.raises(redis.AuthenticationError):
        redis.Redis.from_url(re.sub("//.*@", "//", empty.url)).ping()
    assert "p%20w" not in dev.log
    run(empty, "dev", "--data-dir", empty.folder / "data", *FREE_PORTS).refused(1, "--data-dir")

    job = empty.client.submit(prompt="a", max_tokens=10**5)
    seen = next(job.stream_text())
    dev.signal(signal.SIGINT)
    assert dev.wait() == 0
    assert not any(map(is_running, children))
    assert "Traceback" not in dev.log

    dev = start_dev(empty, "--model", "m")
    children = ready(dev)
    assert job.stop() == "stopped"
    assert (job.result().text.startswith(seen), job.info().attempts) == (True, 1)
    dev.signal(signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, children)), 10)


def stop(dev):
    dev.signal(signal.SIGINT)
    assert dev.wait() == 0


@pytest.mark.slow
def test_results_outlast_redis_and_a_lost_archive_can_be_replaced(empty):
    data = empty.folder / "data"
    ready(dev := start_dev(empty, "--redis-memory", "64mb"))
    assert "up to 64.0 MB" in dev.log
    assert "of 64.0 MB used" in run(empty, "status").out
    job = empty.client.submit(prompt="a")
    result = job.result()
    stop(dev)

    shutil.rmtree(data / "redis")
    ready(dev := start_dev(empty))
    assert job.result() == result
    stop(dev)

    shutil.rmtree(archives := data / f"prefix-{empty.prefix}")
    ready(dev := start_dev(empty))
    assert "tokenq archiver --replace" in dev.log
    job = empty.client.submit(prompt="b")
    assert job.result().text == expected_text("b")
    launch(empty, [*TOKENQ, "archiver", "--replace", "--data-dir", archives])
    wait_until(lambda: run(empty, "archiver", "--check").code == 0)
    assert [info.job_id for info in empty.client.jobs()] == [job.id]
    stop(dev)


@pytest.mark.slow
def test_one_folder_serves_each_prefix_in_turn(empty):
    for prefix in ("tokenq", "other"):
        ready(dev := start_dev(empty, "--prefix", prefix))
        assert re.search("Archive +SQLite in", dev.log)
        stop(dev)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hidden", "host", "flags", "words"),
    [
        ("sqlalchemy", "127.0.0.1", [], "with the extra [archive]"),
        ("nothing", "127.0.0.1", ["--no-archiver"], "no archiver"),
        ("nothing", "127.1", [], "on another machine"),  # the socket reads this as 127.0.0.1
    ],
)
def test_it_runs_with_no_archiver(stack, hidden, host, flags, words):
    code = f"import sys; sys.modules['{hidden}'] = None; from tokenq.cli import main; main()"
    argv = [
        sys.executable,
        "-c",
        code,
        "dev",
        "--data-dir",
        stack.folder,
        *FREE_PORTS,
        "--fill",
        *flags,
    ]
    ready(dev := launch(stack, argv, TOKENQ_REDIS_URL=stack.url.replace("127.0.0.1", host)))
    assert words in dev.log
    assert stack.client.submit(prompt="a").result().text == expected_text("a")
    assert stack.client.archive() is None
    stop(dev)


@pytest.mark.slow
def test_sigterm_while_loading_spares_a_redis_that_it_did_not_start(stack):
    dev = start_dev(stack, "--load", 600)
    dev.wait_for(lambda: "Loading HuggingFaceTB/SmolLM2-135M-Instruct" in dev.log)
    children = psutil.Process(dev.pid).children()
    dev.signal(signal.SIGTERM)
    assert dev.wait() == 0
    assert len(children) == 4
    assert not any(map(is_running, children))
    assert stack.client.failed() == []


@pytest.mark.slow
@pytest.mark.parametrize("words", [["worker"], ["dev", "--no-archiver", *FREE_PORTS]])
def test_a_fake_does_not_take_the_name_of_a_running_fleets_model(stack, words):
    env = stack.env(model="real", data_dir=stack.folder)
    fake = stack.own(Process([*TOKENQ, *words, "--fake"], stack.folder / "log", env))
    assert [model.name for model in fake.wait_for(stack.client.models)] == ["fake"]


def test_a_fake_does_not_join_a_redis_that_answers_only_at_the_second_try(stack, monkeypatch):
    answers = iter([False])
    monkeypatch.setattr(Address, "is_up", lambda _: next(answers, True))
    ran = run(stack, "dev", "--fake", *FREE_PORTS, "--lease", "soon", data_dir=stack.folder)
    ran.refused(1, "Redis cannot have port")


def test_only_its_flag_makes_a_worker_fake(stack):
    env = stack.env(fake=True, engine="tests.support.no_such_engine:load")
    worker = stack.own(Process([*TOKENQ, "worker", "--model", "real"], stack.folder / "log", env))
    assert worker.wait(15) != 0
    assert "no_such_engine" in worker.log


@pytest.mark.slow
def test_a_child_that_dies_ends_the_rest_with_its_reason(empty):
    ran = run(empty, "dev", "--data-dir", empty.folder, *FREE_PORTS, "--lease", "soon")
    assert ran.code == 1
    assert re.match(r"tokenq: Worker exited .*lease: .*worker\.log", ran.err.splitlines()[-1])
    run(empty, "status").refused(5, "does not answer")


@pytest.mark.parametrize("part", ["flower", "gateway"])
def test_a_port_in_use(empty, part):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        ran = run(empty, "dev", "--data-dir", empty.folder, *FREE_PORTS, f"--{part}-port", port)
    ran.refused(1, str(port), "already in use", f"--{part}-port")


def test_no_redis_server(empty, monkeypatch):
    monkeypatch.setenv("PATH", str(empty.folder))
    run(empty, "dev", "--data-dir", empty.folder, *FREE_PORTS).refused(1, "not on PATH")


def test_a_redis_that_refuses_us_is_not_replaced(stack):
    url = stack.url.replace("//", "//nobody:wrong@")
    ran = run(stack, "dev", "--data-dir", stack.folder, *FREE_PORTS, "--redis-url", url)
    ran.refused(5, "check the user and password")


@pytest.mark.slow
def test_the_demo_leaves_nothing_behind(stack):
    (temporary := stack.folder / "tmp").mkdir()
    env = {"TMPDIR": str(temporary), "TOKENQ_DATABASE_URL": f"sqlite:///{temporary}/real.db"}
    demo = launch(stack, [sys.executable, ROOT / "examples/demo.py", "--fill"], **env)
    demo.wait_for(lambda: "Loading" in demo.log)
    children = psutil.Process(demo.pid).children()
    assert demo.wait(120) == 0, demo.log
    assert "4 jobs streamed 240 tokens" in demo.log
    assert expected_text("Why is the sky blue? Answer in one sentence.", 60) in demo.log
    assert len(children) == 5
    assert not any(map(is_running, children))
    assert (list(temporary.iterdir()), stack.client.models()) == ([], [])
