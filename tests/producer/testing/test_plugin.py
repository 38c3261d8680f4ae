import re
import subprocess
import sys

import pytest

from harness.processes import ROOT, clean_env, free_port
from tests.support.pages import examples

pytestmark = pytest.mark.slow

PAGE = ROOT / "docs/testing.md"
OPTIONS = 'tokenq_models = ["fake", "owner/other"]\ntokenq_worker_flags = "--max-model-len 100"\n'
MORE = """
import conftest


def test_the_options_and_a_client_that_conftest_made(tokenq_client):
    assert conftest.client.submit(model="owner/other", prompt="a").result().model == "owner/other"
    chat = [{"role": "user", "content": "word " * 50}] * 2
    with pytest.raises(JobFailed, match="maximum context length is 100"):
        tokenq_client.submit(messages=chat).result()
    assert tokenq_client.submit(messages=chat[:1]).result().usage.prompt_tokens == 63
"""


def test_the_documented_tests_pass_and_leave_nothing_behind(tmp_path):
    [settings] = re.findall(r"```toml\n(.*?)```", PAGE.read_text(), re.DOTALL)
    (tmp_path / "pyproject.toml").write_text(settings + OPTIONS)
    (tmp_path / "conftest.py").write_text("from tokenq import Client\nclient = Client()\n")
    (tmp_path / "test_app.py").write_text(examples(PAGE) + MORE)
    (temporary := tmp_path / "tmp").mkdir()
    developers = {"TOKENQ_REDIS_URL": f"redis://127.0.0.1:{free_port()}", "TOKENQ_API_KEYS": "key"}
    env = clean_env(TMPDIR=temporary, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1, **developers)
    argv = [sys.executable, "-m", "pytest", "-W", "error"]
    ran = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (ran.returncode, "6 passed" in ran.stdout) == (0, True), ran.stdout + ran.stderr
    assert list(temporary.iterdir()) == []


def test_the_default_model_may_be_an_embedder(tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\ntokenq_embedding_models = other mine\n")
    test = "def test(tokenq_client): assert tokenq_client.embed(input='a').result().model == 'mine'"
    (tmp_path / "test_app.py").write_text(test)
    env = clean_env(PYTEST_DISABLE_PLUGIN_AUTOLOAD=1, TOKENQ_MODEL="mine")
    argv = [sys.executable, "-m", "pytest", "-p", "tokenq.testing"]
    ran = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
