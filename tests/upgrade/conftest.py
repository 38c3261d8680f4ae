import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from harness.stack import Stack

STORED = Path(__file__).with_name("ca8b82a.json").read_text()
_MONTH = 30 * 86400 * 10**6


def as_if_made_at(now, url):
    """The data with all its times moved, so that nothing in it runs out as the years pass."""
    made = json.loads(STORED)

    def move(match):
        time = int(match[0])
        return str(time + now - made["now"]) if abs(time - made["now"]) < _MONTH else match[0]

    return json.loads(re.sub(r"\b\d{16}\b", move, STORED).replace(made["url"], url))


def load(redis, keys):
    for key, (kind, milliseconds, value) in keys.items():
        match kind:
            case "string":
                redis.set(key, value)
            case "hash":
                redis.hset(key, mapping=value)
            case "list":
                redis.rpush(key, *value)
            case "set":
                redis.sadd(key, *value)
            case "zset":
                redis.zadd(key, value)
            case "stream":
                for entry, fields in value:
                    redis.xadd(key, fields, entry)
        if milliseconds > 0:
            redis.pexpire(key, milliseconds)


@pytest.fixture
def old(own_redis, tmp_path, monkeypatch):
    """A stack with nothing running, on what make_data.py stored. `old.data` is that."""
    seconds, microseconds = own_redis.redis.time()
    # A while ago, so that the dead worker's leases have run out.
    data = as_if_made_at((seconds - 20) * 10**6 + microseconds, own_redis.url)
    load(own_redis.redis, data["redis"])
    monkeypatch.chdir(tmp_path)
    for name, text in data["files"].items():
        Path(name).write_text(text)
    Path("out.jsonl.tokenq").mkdir()
    with closing(sqlite3.connect("out.jsonl.tokenq/ledger.db")) as ledger:
        ledger.executescript("\n".join(data["ledger"]))
    with Stack(own_redis.url, tmp_path, "tokenq") as stack:
        stack.data, stack.redis = data, own_redis.redis
        yield stack
