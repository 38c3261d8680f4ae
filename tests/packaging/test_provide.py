"""scripts/provide.py, on a machine whose only programs are the test's own."""

import shutil
import subprocess
import sys

import pytest

from harness.processes import ROOT


@pytest.fixture
def provide_redis(tmp_path):
    """`provide_redis(*versions)` has one redis-server of each version on PATH, in that order."""
    script = shutil.copytree(ROOT / "scripts", tmp_path / "scripts") / "provide.py"

    def provide_redis(*versions):
        for version in versions:
            server = tmp_path / version / "redis-server"
            server.parent.mkdir()
            server.write_text(f"#!/bin/sh\necho Redis server v={version} sha=0")
            server.chmod(0o755)
        env = {"PATH": ":".join(str(tmp_path / v) for v in versions), "HOME": str(tmp_path)}
        argv = [sys.executable, script, "redis-server"]
        return subprocess.run(argv, env=env, capture_output=True, text=True)

    return provide_redis


def test_a_good_program_on_path_is_left_alone(provide_redis, tmp_path):
    ran = provide_redis("7.0.15")
    assert (ran.returncode, ran.stdout) == (0, "")
    assert not (tmp_path / ".tools").exists()


def test_a_program_that_is_too_old_is_passed_over(provide_redis, tmp_path):
    assert provide_redis("6.0.16", "10.0.1").returncode == 0
    assert (tmp_path / ".tools/bin/redis-server").resolve().parent.name == "10.0.1"


def test_with_no_way_to_install_it_one_line_says_what_to_do(provide_redis):
    ran = provide_redis("6.0.16")
    assert ran.returncode == 1
    (line,) = ran.stderr.splitlines()
    assert "put redis-server (7 or later) on PATH" in line
