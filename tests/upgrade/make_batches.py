"""Makes ca8b82a_batches.json: that commit's folders of half-run files that now read otherwise.

It runs on that commit's code, as make_data.py does.
"""

import json
import os
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from tests.support.redis_server import RedisServer
from tests.support.stack import Stack

import tokenq
from tokenq.batch import Batch, driver

OLD = Path.cwd()
assert Path(tokenq.__file__).is_relative_to(OLD)

ROWS = """\
{"prompt": "a", "topic": "bad then, and good now"}
{"prompt": "b"}
{"prompt": "c", "max_token": 3}
{"prompt": "d"}
{"messages": [{"role": "system", "content": null}, {"role": "user", "content": "e"}]}
{"prompt": "f", "topic": "the same, and not run yet"}
{broken
{"prompt": "g"}
"""
FILES = {
    "keys.jsonl": ROWS,
    "keys.csv": ROWS,
    "plain.jsonl.gz": '{"prompt": "b"}\n{"prompt": "d"}\n{"prompt": "g"}\n',
    "list.jsonl": '[\n{"prompt": "b"}\n,{"prompt": "d"},\n{"prompt": "g"}\n]\n',
}


class Interrupted(BaseException):
    pass


def interrupt(status):
    if status.succeeded:
        raise Interrupted


def half_run(stack, output, rows):
    Path("in.jsonl").write_text(rows)
    with suppress(Interrupted):
        batch = Batch(output, stack.client)
        batch.run("in.jsonl", max_tokens=3, allow_bad_rows=True, on_progress=interrupt)
    with closing(sqlite3.connect(f"{output}.tokenq/ledger.db")) as ledger:
        dump = "\n".join(ledger.iterdump())
    return {"input": rows, "output": Path(output).read_bytes().decode(), "ledger": dump}


def main():
    target, driver.WINDOW_ROWS = Path(__file__).resolve().with_name("ca8b82a_batches.json"), 1
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        server = RedisServer(Path(folder, "redis"))
        try:
            with Stack(server.url, folder, "tokenq") as stack:
                paths = ":".join(str(OLD / part) for part in ("", "schemas", "producer", "worker"))
                env = stack.env
                stack.env = lambda **settings: env(**settings) | {"PYTHONPATH": paths}
                stack.worker("--step=0.05")
                data = {name: half_run(stack, name, rows) for name, rows in FILES.items()}
        finally:
            server.kill()
    target.write_text(json.dumps(data, indent=1) + "\n")


if __name__ == "__main__":
    main()
