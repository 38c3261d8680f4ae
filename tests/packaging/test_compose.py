"""docker-compose.yml, as Compose reads it, and its services run without a Docker engine."""

import json
import os
import re
import signal
import subprocess
import sys

import httpx
import openai
import pytest
import redis

from harness.processes import ROOT, Process, free_port
from harness.stack import MODEL
from tests.support import batches
from tokenq_worker.__main__ import _parse
from tokenq_worker.engines.fake import expected_text

SECRETS = ["REDIS_PASSWORD", "TOKENQ_FLOWER_PASSWORD", "TOKENQ_API_KEYS"]


def new_env(path):
    script = ROOT / "scripts/new_env.py"
    return subprocess.run(
        [sys.executable, script, ROOT / ".env.example", path], capture_output=True
    )


@pytest.fixture
def env_file(tmp_path):
    new_env(tmp_path / "env").check_returncode()
    return tmp_path / "env"


@pytest.fixture
def config(program, env_file):
    """`config(*flags, **variables)` runs `docker-compose config`."""

    def config(*flags, **variables):
        files = ["--file", ROOT / "docker-compose.yml", "--env-file", env_file]
        argv = [program("docker-compose"), *files, *flags, "config", "--format=json"]
        return subprocess.run(argv, env=variables, capture_output=True, text=True)

    return config


def services(ran):
    assert (ran.returncode, ran.stderr) == (0, "")
    return json.loads(ran.stdout)["services"]


class Host:
    """Runs services here: on loopback, at free ports, with the images' paths in the checkout."""

    def __init__(self, stack):
        self.stack = stack
        self.ports = {port: str(free_port()) for port in ("6379", "9100", "5555", "8000")}
        self.places = self.ports | {
            "0.0.0.0": "127.0.0.1",
            "/data": str(stack.folder),
            "@redis:6379": f"@127.0.0.1:{self.ports['6379']}",
        }

    def local(self, word):
        word = word.replace("/opt/tokenq", str(ROOT / "docker"))
        word = word.replace("@redis:6379", self.places["@redis:6379"])
        return self.places.get(word, word)

    def env(self, service, programs):
        given = service["environment"].items()
        env = {name: self.local(value) for name, value in given if value is not None}
        return env | {"PATH": os.pathsep.join(map(str, [programs, *os.get_exec_path()]))}

    def start(self, service, programs="", **extra):
        argv = [*(service.get("entrypoint") or self._entrypoint(service)), *service["command"]]
        log, env = (
            self.stack.folder / f"{argv[1].replace('/', '')}.log",
            self.env(service, programs),
        )
        return self.stack.own(Process(map(self.local, argv), log, env | extra))

    def healthy(self, service, programs=""):
        _, *argv = map(self.local, service["healthcheck"]["test"])
        ran = subprocess.run(argv, env=self.env(service, programs), capture_output=True)
        return ran.returncode == 0

    def url(self, service):
        (port,) = service["ports"]
        return f"http://127.0.0.1:{self.ports[str(port['target'])]}"

    def _entrypoint(self, service):
        dockerfile = (ROOT / service["build"]["dockerfile"]).read_text()
        return json.loads(re.search(r"(?m)^ENTRYPOINT (.*)", dockerfile)[1])


def test_new_secrets_are_private_distinct_and_never_overwritten(env_file):
    text = env_file.read_text()
    assert len({re.search(rf"(?m)^{name}=(\w{{32,}})$", text)[1] for name in SECRETS}) == 3
    assert env_file.stat().st_mode & 0o077 == 0
    assert new_env(env_file).returncode != 0
    assert env_file.read_text() == text


@pytest.mark.parametrize("secret", SECRETS)
def test_no_secret_has_a_default(config, secret):
    assert f"\n{secret}=\n" in (ROOT / ".env.example").read_text()
    ran = config(**{secret: ""})
    assert ran.returncode != 0
    assert f"{secret} is missing a value: run make .env" in ran.stderr


@pytest.mark.parametrize(
    ("flags", "name", "build"), [((), "worker", "gpu"), (("--profile=cpu",), "worker-cpu", "cpu")]
)
def test_each_profile_has_one_worker_and_only_loopback_ports(config, flags, name, build):
    found = services(config(*flags))
    assert set(found) == {"redis", "archiver", "flower", "gateway", name}
    assert {port["host_ip"] for s in found.values() for port in s.get("ports", ())} == {"127.0.0.1"}
    worker = found[name]
    assert worker["build"]["args"] == {"BUILD": build}
    assert ("deploy" in worker) == (build == "gpu")


NGRAM = '{"method": "ngram", "num_speculative_tokens": 3}'


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("", []),
        ("'--seed 1 --enforce-eager'", ["--seed", "1", "--enforce-eager"]),
        (f"'--speculative-config {NGRAM} -O3'", ["--speculative-config", NGRAM, "-O3"]),
        (f"--speculative-config '{NGRAM}' -O3", ["--speculative-config", NGRAM, "-O3"]),
        (f"'--speculative-config={NGRAM}'", [f"--speculative-config={NGRAM}"]),
        (json.dumps(f"--speculative-config '{NGRAM}'"), ["--speculative-config", NGRAM]),
        (r"""'--a {\"b\":1} ["c d"] [::1]:80'""", ["--a", '{"b":1}', '["c d"]', "[::1]:80"]),
        ("""'--a "b {c}" <|end|> d;e'""", ["--a", "b {c}", "<|end|>", "d;e"]),
    ],
)
def test_worker_flags_reach_the_engine_as_written(config, env_file, value, expected):
    env_file.write_text(f"{env_file.read_text()}WORKER_FLAGS={value}\n")
    name, *argv = services(config())["worker"]["command"]
    arguments, engine_flags = _parse(argv)
    assert (name, arguments.probe_port, engine_flags) == ("worker", 9100, expected)


def test_worker_flags_set_the_workers_own_settings_too(config):
    _, *argv = services(config(WORKER_FLAGS="--grace 7"))["worker"]["command"]
    assert _parse(argv)[0].grace == 7


def test_an_open_quote_in_worker_flags_is_refused_in_one_line(config):
    command = services(config(WORKER_FLAGS=f"--speculative-config '{NGRAM}"))["worker"]["command"]
    ran = subprocess.run([sys.executable, "-m", "tokenq", *command], capture_output=True, text=True)
    assert ran.returncode == 2
    (line,) = ran.stderr.splitlines()
    assert "WORKER_FLAGS" in line


@pytest.mark.parametrize("password", ["p@ss", "a/b", "a%41", "two words", "a\nport 1", "é", '"'])
def test_a_redis_password_that_would_break_the_url_is_refused(config, stack, password):
    server = Host(stack).start(services(config(REDIS_PASSWORD=password))["redis"])
    assert server.wait() == 2
    assert server.log.startswith("REDIS_PASSWORD may hold only")


@pytest.mark.parametrize("size", ["4", "0", "0gb", "lots", "1gb\nport 1"])
def test_a_memory_limit_that_is_none_is_refused(config, stack, size):
    server = Host(stack).start(services(config(TOKENQ_REDIS_MEMORY=size))["redis"])
    assert server.wait() == 2
    assert server.log.startswith("TOKENQ_REDIS_MEMORY must be a size")


def test_only_the_archiver_and_the_gateway_get_the_database(config):
    url = "postgresql://tokenq:secret@db/tokenq"
    found = services(config(TOKENQ_DATABASE_URL=url))
    given = {name for name, service in found.items() if url in str(service)}
    assert given == {"archiver", "gateway"}


@pytest.mark.slow
def test_the_services_serve_a_job_with_their_own_commands(config, stack, install, wheel):
    flower_password, key = "a:b,c @/%#'", "k@/%#'"
    found = services(
        config(
            REDIS_PASSWORD="-Az09._~",
            TOKENQ_FLOWER_PASSWORD=flower_password,
            TOKENQ_API_KEYS=f"other,{key}",
            TOKENQ_MODEL=MODEL,
            WORKER_FLAGS=f"--fake --fill --model {MODEL}",
        )
    )
    # What the Dockerfiles install, but for vLLM.
    web = install("--no-deps", "--requirements", ROOT / "requirements/services.txt", wheel)
    worker = install("--constraints", ROOT / "requirements/cpu.txt", f"{wheel}[worker]")
    programs = {"redis": "", "worker": worker, "archiver": web, "flower": web, "gateway": web}
    host, running = Host(stack), {}

    for names in (["redis"], ["worker", "archiver", "flower", "gateway"]):
        for name in names:
            assert not host.healthy(found[name], programs[name])
            running[name] = host.start(found[name], programs[name])
        for name in names:
            running[name].wait_for(lambda n=name: host.healthy(found[n], programs[n]), 120)

    completions = f"{host.url(found['gateway'])}/v1/completions"
    request = {"model": MODEL, "prompt": "hello", "max_tokens": 4}
    assert httpx.post(completions, json=request).status_code == 401
    answer = httpx.post(completions, json=request, headers={"Authorization": f"Bearer {key}"})
    assert answer.json()["choices"][0]["text"] == expected_text("hello", 4)

    listed = httpx.get(
        f"{host.url(found['gateway'])}/v1/jobs", headers={"Authorization": f"Bearer {key}"}
    )
    assert [job["job_id"] for job in listed.json()["jobs"]] == [answer.headers["x-job-id"]]
    assert (stack.folder / "archive/archive.db").exists()
    assert [volume["target"] for volume in found["archiver"]["volumes"]] == ["/data"]
    assert found["gateway"]["volumes"] == found["archiver"]["volumes"]
    with openai.OpenAI(base_url=f"{host.url(found['gateway'])}/v1", api_key=key) as api:
        batches.check_output(api, batches.run(api, batches.lines("a")), "a")

    flower = host.url(found["flower"])
    assert httpx.get(flower).status_code == 401
    assert httpx.get(flower, auth=("tokenq", flower_password)).status_code == 200

    with redis.from_url(host.local(found["worker"]["environment"]["TOKENQ_REDIS_URL"])) as server:
        settings = server.config_get("appendonly", "maxmemory-policy")
        assert server.info()["maxmemory"] == 4 * 2**30
    assert settings == {"appendonly": "yes", "maxmemory-policy": "noeviction"}
    assert not host.healthy(found["redis"] | {"environment": {}})

    for name in ("gateway", "flower", "worker", "archiver", "redis"):
        running[name].signal(signal.SIGTERM)
        assert running[name].wait() in (0, -signal.SIGTERM), running[name].log
        assert not host.healthy(found[name], programs[name])
