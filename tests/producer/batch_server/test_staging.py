"""The limits that a server puts on a file's rows."""

import gzip
import time

import pytest

from tokenq.batch_server import staging
from tokenq_schemas.openai.batches import ANY_ROWS, NewBatch


def errors_of(stage, folder, name, content, **options):
    (folder / name).write_bytes(content)
    request = NewBatch(input_file_id="a", endpoint=ANY_ROWS, options=options)
    task = staging.Task(
        request=request, tenant="", source=folder / name, ledger=folder / "ledger.db"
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
    def apart(task):
        return staging.stage_apart(task, time.sleep)

    [message] = errors_of(apart, tmp_path, "in.txt.gz", gzip.compress(b"a\n" * 1000)[:-20])
    assert ("in.txt.gz" in message, str(tmp_path) in message) == (True, False)
