import json
import subprocess
import sys
import zipfile

import httpx
import pytest

from harness.processes import ROOT, Process, free_port
from tokenq_worker.engines.fake import expected_text

pytestmark = pytest.mark.slow

PACKAGES = [
    "schemas/tokenq_schemas",
    "store/tokenq_store",
    "producer/tokenq",
    "worker/tokenq_worker",
]
HEAVY = {"celery", "kombu", "flower", "fastapi", "uvicorn", "vllm", "torch", "numpy", "sqlalchemy"}

APP = """
import asyncio, json, sys
from importlib import metadata

import schemas, tokenq, worker

async def stream():
    async with tokenq.AsyncClient() as client:
        job = await client.submit(prompt="async")
        return "".join([event.text async for event in job.stream() if event.type == "delta"])

with tokenq.Client() as client:
    text = client.submit(prompt="sync").result(timeout=60).choices[0].text
json.dump(
    {
        "python": "%d.%d" % sys.version_info[:2],
        "location": tokenq.__file__,
        "owners": [schemas.OWNER, worker.OWNER],
        "texts": [text, asyncio.run(stream())],
        "installed": [package.name.lower() for package in metadata.distributions()],
    },
    sys.stdout,
)
"""


def output(*argv, **options):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def test_the_wheel_has_every_file_of_the_packages_and_no_other(wheel):
    sources = {
        str(path.relative_to((ROOT / package).parent))
        for package in PACKAGES
        for path in (ROOT / package).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {name for name in names if ".dist-info/" not in name} == sources
    assert sources >= {
        "tokenq/py.typed",
        "tokenq_schemas/py.typed",
        "tokenq_store/redis/lua/include/base.lua",
        "tokenq_worker/py.typed",
        "tokenq_worker/engines/vllm/logging.json",
    }
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in names)


@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13"])
def test_the_plain_install_runs_jobs_in_an_app(version, wheel, install, program, served, tmp_path):
    pins = ROOT / "requirements/services.txt"
    programs = install("--constraints", pins, wheel, python=program(f"python{version}"))
    (tmp_path / "app.py").write_text(APP)
    for name in ("schemas", "worker"):
        (tmp_path / f"{name}.py").write_text("OWNER = 'app'")
    outside = {"cwd": tmp_path, "env": served.env() | {"PYTHONPATH": str(tmp_path)}}

    report = json.loads(output(programs / "python", "app.py", **outside))

    assert report["python"] == version
    assert report["location"].startswith(str(programs.parent))
    assert report["owners"] == ["app", "app"]
    assert report["texts"] == [expected_text("sync"), expected_text("async")]
    assert HEAVY.isdisjoint(report["installed"])
    assert "scripted" in output(programs / "tokenq", "status", **outside)
    refusal = subprocess.run([programs / "tokenq", "archiver"], capture_output=True, **outside)
    assert (refusal.returncode, b"the extra [archive]" in refusal.stderr) == (1, True)


def test_the_client_loads_nothing_heavy_even_where_it_is_installed():
    code = "import sys; from tokenq import *; print(*sys.modules)"
    loaded = set(output(sys.executable, "-c", code).split())
    assert "tokenq.client" in loaded
    assert loaded & {*HEAVY, "tokenq_worker"} == set()


def test_the_fake_extra_runs_the_whole_stack_apart_from_real_data(wheel, install, stack):
    programs = install("--constraints", ROOT / "requirements/cpu.txt", f"{wheel}[fake]")
    installed = {path.name for path in programs.parent.glob("lib/*/site-packages/*")}
    assert installed & {"tokenq", "vllm", "torch", "numpy"} == {"tokenq"}
    data, port = stack.folder / "data", free_port()
    argv = [programs / "tokenq", "dev", "--fake", f"--gateway-port={port}", "--flower-port=0"]
    real = {"data_dir": data, "database_url": f"sqlite:///{data}/real.db", "model": "mine"}
    env = stack.env(redis_url=f"redis://127.0.0.1:{free_port()}", **real)
    dev = stack.own(Process(argv, stack.folder / "dev.log", env))
    dev.wait_for(lambda: "In another terminal" in dev.log, timeout=120)

    body = {"model": "mine", "prompt": "a", "structured_outputs": {"regex": "[0-9]{3}"}}
    answer = httpx.post(f"http://127.0.0.1:{port}/v1/completions", json=body).json()
    assert answer["choices"][0]["text"].isdigit()
    assert "not installed" not in dev.log
    assert [path.name for path in data.iterdir()] == ["fake"]
    dev.stop(30)
