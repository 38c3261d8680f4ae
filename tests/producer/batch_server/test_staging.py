"""The limits that a server puts on a file's rows."""

import gzip
import time

import pytest

from tests.support.batches import COMPLETIONS, lines
from tokenq.batch_server import staging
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


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("MAX_BATCH_ROWS", 10, None),
        ("MAX_BATCH_ROWS", 9, "in.txt has over 9 rows: split it"),
        ("MAX_BATCH_BYTES", 2000, "in.txt makes over 4,000 bytes of requests: split it"),
    ],
)
def test_rows_and_what_they_grow_to_are_limited(tmp_path, monkeypatch, limit, value, message):
    monkeypatch.setattr(staging, limit, value)
    errors = errors_of(staging._stage, tmp_path, "in.txt", b"a\n" * 10, system="long " * 100)
    assert errors == ([message] if message else [])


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
    assert f"is {MAX_REQUEST_BYTES} bytes as JSON" in message
