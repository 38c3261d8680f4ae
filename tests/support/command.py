"""Runs the `tokenq` command: in this process, which is quick, or as a program."""

import io
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from unittest import mock

import pytest

from tokenq.cli import main

TOKENQ = [sys.executable, "-m", "tokenq"]


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def values(self):
        return [json.loads(line) for line in self.out.split("\n")[:-1]]

    def refused(self, code, *words):
        """Checks for this exit code, and one line on stderr with these words."""
        assert (self.code, self.err.count("\n")) == (code, 1), self
        assert all(word in self.err for word in words), self


class _Stream(io.TextIOWrapper):
    def __init__(self, data=b"", terminal=False):
        super().__init__(io.BytesIO(data), encoding="utf-8", newline="", write_through=True)
        self._terminal = terminal

    def isatty(self):
        return self._terminal

    def text(self):
        return self.buffer.getvalue().decode()


def run(stack, *arguments, stdin=None, terminal=False, **settings):
    """Without `stdin`, standard input is a terminal. `terminal` makes standard output one."""
    data = stdin.encode() if isinstance(stdin, str) else stdin or b""
    out, err = _Stream(terminal=terminal), _Stream()
    argv = ["tokenq", *map(str, arguments)]
    with (
        mock.patch.dict(os.environ, stack.env(**settings)),
        mock.patch.multiple(
            sys, argv=argv, stdin=_Stream(data, stdin is None), stdout=out, stderr=err
        ),
        pytest.raises(SystemExit) as exited,
    ):
        main()
    return Ran(exited.value.code, out.text(), err.text())


def start(stack, *arguments, **settings):
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [*TOKENQ, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        stdout=pipe,
        stderr=pipe,
        encoding="utf-8",
        env=stack.env(**settings),
    )


def run_program(stack, *arguments, **settings):
    with start(stack, *arguments, **settings) as process:
        try:
            out, err = process.communicate(timeout=60)
        finally:
            process.kill()
    return Ran(process.returncode, out, err)
