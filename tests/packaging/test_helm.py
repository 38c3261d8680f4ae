"""The Helm chart, rendered by Helm and run outside Kubernetes."""

import json
import math
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest
import yaml

from harness.postgres import PostgresServer
from harness.processes import ROOT, Process, clean_env, free_port, wait_until
from tokenq_worker.engines.fake import expected_text

CHART, MODEL = ROOT / "helm/tokenq", "Org/Model-1.5B"
LEAST = {"images": {"worker": "w:1", "services": "s:1"}, "worker": {"model": MODEL}}
SCALING = {"enabled": True, "redis": {"address": "redis:6379", "databaseIndex": 0}}


def helm(*command, **values):
    text = json.dumps(LEAST | values)
    argv = ["helm", *command, CHART, "--values", "-"]
    return subprocess.run(argv, input=text, capture_output=True, text=True)


def render(**values):
    ran = helm("template", "tokenq", **values)
    assert ran.returncode == 0, ran.stderr
    objects = filter(None, yaml.safe_load_all(ran.stdout))
    return {f"{one['kind']}/{one['metadata']['name']}": one["spec"] for one in objects}


class Pod:
    """Does with a pod's spec what a kubelet would."""

    def __init__(self, stack, objects, name, secret):
        self.spec = objects[name]["template"]["spec"]
        [self.container] = self.spec["containers"]
        self.env, mounts = clean_env(), self.container.get("volumeMounts", [])
        for service in (key for key in objects if key.startswith("Service/")):
            # Even these, which `enableServiceLinks: false` keeps out.
            variable = service.removeprefix("Service/").upper().replace("-", "_")
            self.env[f"{variable}_PORT"] = f"tcp://127.0.0.1:{objects[service]['ports'][0]['port']}"
        for variable in self.container["env"]:
            if "value" not in variable:
                reference = variable["valueFrom"]["secretKeyRef"]
                if reference["key"] in secret or not reference["optional"]:
                    self.env[variable["name"]] = secret[reference["key"]]
            elif variable["value"] in [mount["mountPath"] for mount in mounts]:
                self.env[variable["name"]] = str(stack.folder / "volume")
            else:
                self.env[variable["name"]] = variable["value"]
        argv = [sys.executable, "-m", "tokenq", *self.container["args"]]
        log = stack.folder / f"{self.container['name']}.log"
        self.process = stack.own(Process(argv, log, self.env))

    def passes(self, probe):
        if "exec" in probe:
            argv = [sys.executable, "-m", *probe["exec"]["command"]]
            return subprocess.run(argv, env=self.env, capture_output=True).returncode == 0
        ports = {port["name"]: port["containerPort"] for port in self.container["ports"]}
        with suppress(OSError, httpx.TransportError):
            if "tcpSocket" in probe:
                socket.create_connection(("127.0.0.1", ports[probe["tcpSocket"]["port"]])).close()
                return True
            url = f"http://127.0.0.1:{ports[probe['httpGet']['port']]}{probe['httpGet']['path']}"
            return httpx.get(url, trust_env=False, verify=False).status_code == 200
        return False

    def wait_until_healthy(self):
        probes = [value for name, value in self.container.items() if name.endswith("Probe")]
        assert probes
        self.process.wait_for(lambda: all(map(self.passes, probes)), 120)


def test_it_passes_lint_and_names_what_is_missing():
    for values in ({}, {"autoscaling": SCALING}):
        ran = helm("lint", "--strict", **values)
        assert ran.returncode == 0, ran.stdout
    assert "set worker.model" in helm("template", worker={}).stderr
    assert "set images.services" in helm("template", images={"worker": "w"}).stderr
    assert "autoscaling.redis.address" in helm("template", autoscaling={"enabled": True}).stderr


def test_the_objects_fit_together():
    objects = render(autoscaling=SCALING)
    for name in ("gateway", "flower"):
        service, pod = objects[f"Service/tokenq-{name}"], objects[f"Deployment/tokenq-{name}"]
        [container] = pod["template"]["spec"]["containers"]
        assert service["selector"] == pod["template"]["metadata"]["labels"]
        assert service["ports"][0]["targetPort"] == container["ports"][0]["name"]
        assert "--host=0.0.0.0" in container["args"]
    worker = objects[
        f"Deployment/{objects['ScaledObject/tokenq-worker']['scaleTargetRef']['name']}"
    ]
    assert "replicas" not in worker, "an upgrade would undo KEDA's choice"
    assert worker["template"]["spec"]["enableServiceLinks"] is False
    assert "DATABASE_URL" not in json.dumps([worker, objects["Deployment/tokenq-flower"]])


def test_values_reach_the_pods_as_they_were_written():
    flags = ["--max-model-len", 1048576, "--speculative-config", {"method": "ngram"}]
    worker = {"model": MODEL, "flags": flags, "replicas": 0, "resources": None, "grace": 600}
    worker |= {"pod": {"nodeSelector": {"gpu": "yes"}}, "env": {"A": 'x: "y"'}}
    off = {name: {"enabled": False} for name in ("gateway", "archiver", "flower")}
    [deployment] = render(worker=worker, env={"A": 1, "B": 31536000}, **off).values()
    pod = deployment["template"]["spec"]
    [container] = pod["containers"]
    assert container["args"][-3:] == ["1048576", "--speculative-config", '{"method":"ngram"}']
    assert [variable["value"] for variable in container["env"][:2]] == ['x: "y"', "31536000"]
    assert (deployment["replicas"], pod["nodeSelector"]) == (0, {"gpu": "yes"})
    assert not container["resources"]
    assert pod["terminationGracePeriodSeconds"] > 600


@pytest.mark.slow
def test_the_rendered_programs_serve_a_job_and_drain(stack, tmp_path):
    ports = {name: {"port": free_port()} for name in ("worker", "gateway", "flower")}
    ports["worker"] |= {"model": MODEL, "flags": ["--fake", "--fill", "--step", 0.02]}
    objects = render(prefix=stack.prefix, listen="127.0.0.1", **ports)
    with PostgresServer(tmp_path / "postgres") as postgres:
        secret = {"TOKENQ_REDIS_URL": stack.url, "TOKENQ_DATABASE_URL": postgres.new_database()}
        secret |= {"TOKENQ_FLOWER_PASSWORD": "a-password"}
        pods = {
            name: Pod(stack, objects, f"Deployment/tokenq-{name}", secret)
            for name in ("worker", "gateway", "archiver", "flower")
        }
        for pod in pods.values():
            pod.wait_until_healthy()
        url = f"http://127.0.0.1:{ports['gateway']['port']}/v1"
        with httpx.Client(base_url=url, trust_env=False, verify=False, timeout=60) as http:
            assert http.get("/models").status_code == 401
            add = [sys.executable, "-m", "tokenq", "tenant", "add", "my-app", "--json"]
            key = json.loads(subprocess.check_output(add, env=pods["gateway"].env))["key"]
            http.headers["authorization"] = f"Bearer {key}"
            wait_until(lambda: http.get("/files").status_code == 200)
            body = {"prompt": "a", "max_tokens": 50, "stream": True}
            with http.stream("POST", "/completions", json=body) as answer:
                for name in ("worker", "gateway"):
                    pods[name].process.signal(signal.SIGTERM)
                assert answer.read().endswith(b"data: [DONE]\n\n")
        [job] = wait_until(lambda: list(stack.client.jobs(status="completed")))
        assert stack.client.job(job.job_id).result().text == expected_text("a", 50)
        for name in ("archiver", "flower"):
            pods[name].process.signal(signal.SIGTERM)
        for pod in pods.values():
            code = pod.process.wait(pod.spec.get("terminationGracePeriodSeconds", 30))
            assert code in (0, -signal.SIGTERM)


def test_keda_sees_this_models_jobs_from_zero_workers_and_back(stack, redis_server):
    from celery import Celery

    objects = render(prefix=stack.prefix, autoscaling=SCALING | {"jobsPerWorker": 2})
    scaled, redis = objects["ScaledObject/tokenq-worker"], redis_server.redis
    modifiers = scaled["advanced"]["scalingModifiers"]

    def length(key):
        """KEDA's scaler takes a missing key for an empty list, and fails on a string."""
        return redis.eval(
            "local by = {zset='ZCARD', set='SCARD', hash='HLEN', list='LLEN', none='LLEN'}"
            " return redis.call(by[redis.call('TYPE', KEYS[1]).ok], KEYS[1])",
            1,
            key,
        )

    def jobs():
        counts = {one["name"]: length(one["metadata"]["listName"]) for one in scaled["triggers"]}
        return eval(modifiers["formula"], counts)  # plain arithmetic, the same in KEDA's language

    assert (
        Pod(stack, objects, "Job/tokenq-register", {"TOKENQ_REDIS_URL": stack.url}).process.wait()
        == 0
    )
    client, long = stack.client, {"prompt": "a", "max_tokens": 2000}
    stack.worker("--step", "0.1", model="other", lease=1)
    next(client.submit(**long, model="other").stream_text())
    wait_until(lambda: length(f"{stack.prefix}:running:other"))
    assert jobs() == 0

    held = [
        client.submit(**long, model=MODEL, priority=p) for p in ("interactive", "normal", "batch")
    ]
    with Celery(broker=stack.url, set_as_current=False) as app:
        for priority in (0, 3, 6, 9):
            options = {"queue": f"{stack.prefix}:queue:{MODEL}", "priority": priority}
            app.send_task("tokenq.run", [{"prompt": "a", "max_tokens": 1}], **options)
    assert (jobs(), math.ceil(jobs() / int(modifiers["target"]))) == (7, 4)
    client.pause_model(MODEL)
    assert jobs() == 0
    client.resume_model(MODEL)

    worker = stack.worker("--step", "0.1", model=MODEL, lease=1)
    wait_until(lambda: all(job.status() == "running" for job in held) and jobs() == 3)
    held.pop().cancel()
    wait_until(lambda: jobs() == 2)
    worker.kill()
    wait_until(lambda: not next(m for m in client.models() if m.name == MODEL).workers)
    assert jobs() >= 2, "the jobs of a dead worker must start another"
    stack.worker(model=MODEL, lease=1)
    for job in held:
        job.result(60)
    wait_until(lambda: jobs() == 0)
