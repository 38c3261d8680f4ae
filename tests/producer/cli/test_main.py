import re
import signal
import subprocess
import sys

import pytest

from harness.processes import ROOT, free_port
from tests.support.command import run, run_program, start
from tokenq import programs
from tokenq.cli import _COMMANDS
from tokenq.cli.exits import Exit


def test_help_lists_every_command_and_imports_nothing_heavy():
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tokenq", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert all(f"\n  {name} " in ran.stdout for name in _COMMANDS)
    imported = {line.split()[-1].partition(".")[0] for line in ran.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"pydantic", "redis", "rich", "celery", "fastapi", "tokenq_worker"}


@pytest.mark.parametrize("name", [name for name in _COMMANDS if name not in programs.PROGRAMS])
def test_each_command_has_help(stack, name):
    ran = run(stack, name, "--help")
    assert ran.code == 0
    assert ran.out.startswith(f"Usage: tokenq {name}")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["sumbit"], "Did you mean 'submit'"),
        (["dev", "--redis-memory", "4"], "such as 512mb"),
        (["result"], "JOB_ID"),
        (["stream", "x", "--after", "-1"], "--after"),
        (["result", "x", "--timeout", "nan"], "--timeout"),
        (["submit", "x", "--max-token", "5"], "--max-token"),
    ],
)
def test_a_usage_error_is_one_line(stack, arguments, words):
    run(stack, *arguments).refused(2, words)


def test_a_bad_setting_is_named(stack):
    run(stack, "status", max_queued="lots").refused(2, "max_queued")


def test_redis_down_says_what_to_do_without_the_password(stack):
    ran = run(stack, "status", "--redis-url", f"redis://:hunter2@127.0.0.1:{free_port()}/0")
    ran.refused(5, "does not answer", "tokenq dev")
    assert "hunter2" not in ran.err


@pytest.mark.parametrize(
    ("command", "package"),
    [
        ("worker", "[gpu]"),
        ("dev", "[gpu]"),
        ("flower", "[flower]"),
        ("gateway", "[gateway]"),
        ("archiver", "[archive]"),
    ],
)
def test_a_missing_extra_is_named(stack, monkeypatch, command, package):
    monkeypatch.setattr(programs, "find_spec", lambda name: None)
    run(stack, command).refused(1, f"with the extra {package}")


@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_a_program_gets_its_arguments_untouched(stack, monkeypatch, name):
    monkeypatch.setattr(programs.os, "execv", lambda *call: sys.exit(call))
    arguments = ["--help", "--", "-tp", "2", "--hf-overrides", '{"a": 1}', ""]
    python, argv = run(stack, name, *arguments).code
    assert argv == [python, "-P", "-m", programs.PROGRAMS[name], *arguments]
    assert python == sys.executable


@pytest.mark.slow
def test_worker_help_is_the_workers_own(stack):
    ran = run_program(stack, "worker", "--help")
    assert ran.code == 0
    assert "--lease" in ran.out


@pytest.mark.slow
def test_ctrl_c_leaves_the_job_running_and_names_it(served):
    with start(served, "submit", "x", "--max-tokens", 10**5, "--stream") as process:
        process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        _, err = process.communicate()
    assert process.returncode == 130
    job = served.client.job(re.fullmatch(r"tokenq: not cancelled: (\S+)\n", err)[1])
    assert job.status() == "running"
    job.cancel()


@pytest.mark.slow
@pytest.mark.parametrize("command", [["stream"], ["status", "--watch"]])
def test_a_closed_pipe_is_silent(served, command):
    job = served.client.submit(prompt="x", max_tokens=10**5)
    with start(served, *command, job.id) as process:
        process.stdout.read(1)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)
    job.cancel()


def test_the_manual_has_every_command_and_exit_code():
    manual = (ROOT / "docs/cli.md").read_text()
    assert [int(code) for code in re.findall(r"^\| (\d+) \|", manual, re.M)] == list(Exit)
    assert [name for name in _COMMANDS if f"`tokenq {name}" not in manual] == []
