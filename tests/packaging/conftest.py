import os
import shutil
import subprocess
import sys

import pytest

from harness.processes import ROOT


@pytest.fixture(scope="session")
def program():
    """`program(name)` is its path, also when pytest was not started by make."""
    path = os.pathsep.join([str(ROOT / ".tools/bin"), *os.get_exec_path()])

    def program(name):
        found = shutil.which(name, path=path)
        assert found, f"{name} is missing: `make test-programs` installs it"
        return found

    return program


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}"]
    subprocess.run(build, cwd=ROOT, check=True)
    (path,) = folder.glob("*.whl")
    return path


@pytest.fixture(scope="session")
def install(program, tmp_path_factory):
    """`install(*arguments)` is the bin folder of a new environment, after `uv pip install`."""

    def install(*arguments, python=sys.executable):
        uv, venv = program("uv"), tmp_path_factory.mktemp("venv")
        subprocess.run([uv, "venv", "-q", "--no-project", "--python", python, venv], check=True)
        subprocess.run([uv, "pip", "install", "-q", "--python", venv, *arguments], check=True)
        return venv / "bin"

    return install
