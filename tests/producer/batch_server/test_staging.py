"""The limits that a server puts on a file's rows."""

import gzip
import json
import time

import pytest

from harness.images import about
from tests.support.batches import COMPLETIONS, lines
from tokenq.batch.checking import Checker
from tokenq.batch_server import staging
from tokenq_schemas import limits
from tokenq_schemas.limits import MAX_REQUEST_BYTES
from tokenq_schemas.openai.batches import ANY_ROWS, NewBatch


def apart(task):
    return staging.stage_apart(task, time.sleep)


def errors_of(stage, folder, name, content, endpoint=ANY_ROWS, **options):
    (folder / name).write_bytes(content)
    request = NewBatch(input_file_id="a", endpoint=endpoint, options=options)
    task = staging.Task(
        request=request, tenant="ann", source=folder / name, ledger=folder / "ledger.db"
    )
    return [error.message for error in stage(task).errors]


def test_what_rows_grow_to_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "MAX_BATCH_BYTES", 2000)
    errors = errors_of(staging._stage, tmp_path, "in.txt", b"a\n" * 10, system="long " * 100)
    assert errors == ["in.txt makes over 4,000 bytes of requests: split it"]


@pytest.mark.parametrize(
    ("name", "start", "row", "end"),
    [
        ("in.txt", "", "a\n\n", ""),
        ("in.csv", "Title\nid,prompt\n", '1,"a\nb"\n,\n', ""),
        ("in.jsonl", "", '{"prompt": "a"}\n\n', ""),
        ("in.json", "[", '{"messages": [{"role": "user", "content": "{"}]},', "]"),
    ],
)
def test_too_many_rows_are_refused_before_one_is_checked(
    tmp_path, monkeypatch, name, start, row, end
):
    monkeypatch.setattr(limits, "MAX_BATCH_ROWS", 30)
    assert not errors_of(staging._stage, tmp_path, name, (start + row * 30 + end).encode())
    monkeypatch.delattr(Checker, "request_of")
    errors = errors_of(staging._stage, tmp_path, name, (start + row * 31 + end).encode())
    assert errors == [f"{name} has more than the limit of 30 rows: split it"]


def test_a_damaged_file_is_named_without_the_servers_path(tmp_path):
    [message] = errors_of(apart, tmp_path, "in.txt.gz", gzip.compress(b"a\n" * 1000)[:-20])
    assert ("in.txt.gz" in message, str(tmp_path) in message) == (True, False)


def test_gzip_under_any_name_is_unpacked_outside_the_archiver(tmp_path, monkeypatch):
    staged_here = []
    monkeypatch.setattr(staging, "_stage", staged_here.append)
    content = gzip.compress(lines("a").encode())
    assert not errors_of(apart, tmp_path, "in.jsonl", content, COMPLETIONS, format="jsonl")
    assert not staged_here


def test_a_small_file_that_breaks_its_check_fails_its_batch(tmp_path):
    options = {"format": "jsonl", "encoding": "\0"}
    [message] = errors_of(apart, tmp_path, "in", lines("a").encode(), COMPLETIONS, **options)
    assert "cannot be read" in message


def test_a_request_must_have_room_for_its_tenant(tmp_path):
    rest = len('{"priority":"batch","stream":false,"prompt":""}')
    [message] = errors_of(staging._stage, tmp_path, "in.txt", b"a" * (MAX_REQUEST_BYTES - rest))
    assert f"with its tenant, the request is {MAX_REQUEST_BYTES + 16} bytes as JSON" in message


def test_a_row_has_the_room_of_any_request_for_its_images(tmp_path):
    row = json.dumps({"messages": about("A" * MAX_REQUEST_BYTES)}).encode()
    assert not errors_of(staging._stage, tmp_path, "in.jsonl", row)
