"""`tokenq batch --server` and `Server`, with no Redis URL and no shared folder."""

import gzip
import json
import subprocess
import sys

import openpyxl
import pyarrow.parquet
import pytest

from harness.processes import clean_env, free_port
from tests.producer.batch_server.conftest import Site, populate
from tests.support import batches
from tokenq.batch import BadFile, Batch, Server
from tokenq_worker.engines.fake import expected_text

TABLE = "zip,prompt\n007,a\n010,!invalid\n011,=b\n007,a\n"


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("live"), None) as site:
        yield from populate(site)


@pytest.fixture
def command(live, tmp_path):
    def command(*arguments, key="ann", url=live.front.url):
        argv = [sys.executable, "-m", "tokenq", "batch", "--server", url, *arguments]
        env = clean_env(TOKENQ_API_KEY=key)
        return subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)

    return command


def cells(path):
    if path.suffix == ".parquet":
        return pyarrow.parquet.read_table(path).to_pylist()
    if path.suffix == ".xlsx":
        return list(openpyxl.load_workbook(path).active.values)
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


@pytest.mark.parametrize("ending", ["jsonl", "csv", "tsv.gz", "parquet", "xlsx"])
def test_the_output_is_that_of_a_local_batch(live, tmp_path, ending):
    source, local, fetched = (tmp_path / n for n in ("in.csv", f"a.{ending}", f"b.{ending}"))
    source.write_text(TABLE)
    options = {"model": "scripted", "chat": True, "seed": 1}
    expected = Batch(local, live.client).run(source, **options)
    with Server(live.front.url + "/v1/", "ann") as server:
        batch = server.start(source, fetched, **options)
        assert batch.wait(timeout=60) == expected
        batch.fetch(fetched)
    assert cells(fetched) == cells(local)
    assert not list(tmp_path.glob(".tokenq-*"))


def test_a_bad_file_is_reported_by_line(live, tmp_path):
    (source := tmp_path / "in.jsonl").write_text('{"prompt": "a"}\n{"prompt": "b", "n": 0}\n')
    with Server(live.front.url, "ann") as server, pytest.raises(BadFile) as refusal:
        server.start(source).wait()
    assert [problem.line for problem in refusal.value.problems] == [2]


@pytest.mark.slow
def test_one_command_starts_a_batch_and_others_list_follow_and_fetch_it(command, tmp_path):
    (tmp_path / "in.csv").write_text(TABLE)
    batch_id = command("in.csv", "-o", "x.csv", "--model", "scripted", "--detach").stdout.strip()
    assert batch_id in command("--list").stdout
    assert batch_id not in command("--list", key="bob").stdout
    assert command("--id", batch_id, key="bob").returncode == 3
    assert "name out.jsonl so" in command("--id", batch_id, "-o", "out.jsonl").stderr
    done = command("--id", batch_id, "--wait", "-o", "out.csv")
    assert (done.returncode, done.stdout) == (1, "finished: 4 of 4 rows done, 1 failed\n")
    assert (tmp_path / "out.csv").read_text().startswith('"zip","prompt","output"')
    assert "--overwrite" in command("--id", batch_id, "-o", "out.csv").stderr
    assert json.loads(command("--id", batch_id, "--retry-failed", "--json").stdout)["failed"] == 1
    assert command("--id", batch_id, "--delete").returncode == 0
    assert batch_id not in command("--list", "--json").stdout


@pytest.mark.slow
def test_a_whole_run_and_its_refusals(command, api, tmp_path):
    (tmp_path / "in.txt").write_text("a\n")
    assert command("in.txt", "-o", "out.jsonl", "--model", "scripted").returncode == 0
    assert json.loads((tmp_path / "out.jsonl").read_text())["text"] == expected_text("a")
    files = api.files.list().data
    (tmp_path / "bad.jsonl").write_text('{"prompt": "a", "n": 0}\n')
    refused = command("bad.jsonl", "-o", "bad.out")
    assert (refused.returncode, "line 1: n:" in refused.stderr) == (2, True)
    assert api.files.list().data == files
    assert "TOKENQ_API_KEY" in command("--list", key="wrong").stderr
    assert command("--list", url=f"http://127.0.0.1:{free_port()}").returncode == 5


@pytest.mark.slow
def test_a_batch_of_openais_client_is_fetched_midway_and_cancelled(command, api, tmp_path):
    text = batches.line("waits", prompt="a", model="idle") + batches.line("runs", prompt="b")
    batch = batches.until(api, batches.start(api, text), lambda b: b.request_counts.completed)

    def fetched():
        lines = (tmp_path / "out.jsonl").read_text().splitlines()
        return [json.loads(line)["custom_id"] for line in lines]

    assert command("--id", batch.id, "-o", "out.jsonl").returncode == 4
    assert fetched() == ["runs"]
    assert command("--id", batch.id, "--cancel", "-o", "out.jsonl", "--overwrite").returncode == 6
    assert fetched() == ["waits", "runs"]
