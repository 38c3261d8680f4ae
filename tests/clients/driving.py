"""Runs the programs of the clients' environment against a gateway."""

import json
import subprocess
import tempfile

from harness.processes import ROOT
from tokenq.testing.stack import client_variables

PROGRAMS = ROOT / ".tools/clients/bin"
APPS = sorted(path.stem for path in ROOT.glob("tests/clients/apps/use_*.py"))
FORMATS = {
    "openai-chat": [],
    "open-responses": [],
    "anthropic": ["--auth-header=x-api-key", "--no-bearer", "-H", "anthropic-version:2023-06-01"],
}
NAME_NO_MODEL = {"chat-error-handling"}
"""This test of llm-comply wants a 400 for leaving out `model`, which has a default in a chat."""
_OFFLINE = {
    "ANONYMIZED_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "LITELLM_MODE": "PRODUCTION",  # or it reads a .env file
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}


def run_app(name, url, model, *flags):
    """What each use gave, the cities that the tool was `called` with, and tries `elsewhere`."""
    ran = _run(url, "python", ROOT / "tests/clients/apps/run.py", name, model, *flags)
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout.splitlines()[-1])


def run_llm_comply(form, url, model):
    """Each test's id to its result."""
    flags = ["--format", form, "--base-url", f"{url}/v1", "--api-key", "unused", "--model", model]
    ran = _run(url, "llm-comply", *flags, *FORMATS[form], "--json", "--timeout", "300")
    assert ran.stdout, ran.stderr
    return {result["id"]: result for result in json.loads(ran.stdout)["results"]}


def _run(url, program, *arguments):
    """With none of this environment, and so with no real key, proxy or tracing."""
    assert (PROGRAMS / program).exists(), "`make .tools/clients/.synced` installs the clients"
    with tempfile.TemporaryDirectory() as home:
        env = _OFFLINE | client_variables(url) | {"HOME": home}
        argv = [PROGRAMS / program, *arguments]
        return subprocess.run(argv, env=env, cwd=home, capture_output=True, text=True)
