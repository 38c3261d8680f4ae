"""What the makers of old data share. They run on the code of ca8b82a, not on today's:

git worktree add ../old ca8b82a
cd ../old && PYTHONPATH=.:schemas:producer:worker python ../tokenq/tests/upgrade/make_data.py
"""

import os
import sqlite3
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from tests.support.redis_server import RedisServer
from tests.support.stack import Stack

import tokenq

HERE, OLD = Path(__file__).resolve().parent, Path.cwd()
assert Path(tokenq.__file__).is_relative_to(OLD)


class Interrupted(BaseException):
    pass


@contextmanager
def redis_in_empty_folder():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        server = RedisServer(Path(folder, "redis"))
        try:
            yield server
        finally:
            server.kill()


def stack_on(server):
    """Its workers, too, run the old code."""
    stack = Stack(server.url, Path.cwd(), "tokenq")
    paths = ":".join(str(OLD / part) for part in ("", "schemas", "producer", "worker"))
    env = stack.env
    stack.env = lambda **settings: env(**settings) | {"PYTHONPATH": paths}
    return stack


def ledger_of(output):
    """As SQL statements."""
    with closing(sqlite3.connect(f"{output}.tokenq/ledger.db")) as ledger:
        return list(ledger.iterdump())
