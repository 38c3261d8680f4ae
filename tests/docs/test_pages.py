"""The Python examples in the docs run on real vLLM, and the links lead somewhere."""

import re
import subprocess
import sys

import pytest

from harness.processes import ROOT
from tests.support.pages import examples

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p)], ids=lambda page: page.name)
def test_the_examples_run(page, real_stack, tmp_path):
    (script := tmp_path / "example.py").write_text(examples(page))
    run = subprocess.run(
        [sys.executable, script], env=real_stack.env(), cwd=tmp_path, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    if page.name == "README.md":
        assert f"```text\n{run.stdout}```" in page.read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
