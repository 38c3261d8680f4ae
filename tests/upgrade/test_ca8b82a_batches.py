"""That commit's unfinished batches go on, also where their rows would now be read otherwise."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from harness.stack import Stack
from tokenq.batch import Batch, BatchConflict
from tokenq_worker.engines.fake import expected_text

STORED = json.loads(Path(__file__).with_name("ca8b82a_batches.json").read_text())
FLAGS = {"max_tokens": 3, "allow_bad_rows": True}


@pytest.fixture(scope="module")
def client(redis_server, tmp_path_factory):
    with Stack(redis_server.url, tmp_path_factory.mktemp("stack")) as stack:
        stack.worker()
        yield stack.client


@pytest.fixture
def restore(client, tmp_path, monkeypatch):
    def restore(name):
        monkeypatch.chdir(tmp_path)
        Path("in.jsonl").write_text(STORED[name]["input"])
        Path(name).write_bytes(STORED[name]["output"].encode())
        Path(f"{name}.tokenq").mkdir()
        with closing(sqlite3.connect(f"{name}.tokenq/ledger.db")) as ledger:
            ledger.executescript(STORED[name]["ledger"])
        return Batch(name, client)

    return restore


@pytest.mark.parametrize(
    ("name", "succeeded", "failed"),
    [("keys.jsonl", 5, 3), ("keys.csv", 5, 3), ("plain.jsonl.gz", 3, 0), ("list.jsonl", 3, 2)],
)
def test_it_goes_on_and_keeps_what_it_had_written(restore, name, succeeded, failed):
    batch = restore(name)
    assert 0 < batch.status().succeeded < succeeded
    status = batch.run("in.jsonl", **FLAGS)
    assert (status.succeeded, status.failed) == (succeeded, failed)
    assert Path(name).read_bytes().startswith(STORED[name]["output"].encode())
    assert batch.run("in.jsonl", **FLAGS) == status


def test_a_retry_runs_the_rows_that_are_now_good(restore):
    restore("keys.jsonl").run("in.jsonl", retry_failed=True, **FLAGS)
    texts = [json.loads(line)["text"] for line in Path("keys.jsonl").read_text().splitlines()]
    assert texts == [None if prompt == "-" else expected_text(prompt, 3) for prompt in "ab-def-g"]


@pytest.mark.parametrize(
    ("old", "new", "flags"),
    [('"g"', '"other"', {}), ('{"prompt": "g"}\n', "", {}), ("", "", {"max_tokens": 4})],
)
def test_other_rows_or_flags_are_still_refused(restore, old, new, flags):
    batch = restore("keys.jsonl")
    Path("in.jsonl").write_text(STORED["keys.jsonl"]["input"].replace(old, new))
    with pytest.raises(BatchConflict, match="other rows, flags or model"):
        batch.run("in.jsonl", **FLAGS | flags)
