import subprocess
import sys

import pandas as pd
import pytest

from harness.processes import wait_until
from tokenq.batch import Batch, BatchConflict
from tokenq_worker.engines.fake import expected_text

READ = {"out.parquet": pd.read_parquet, "out.xlsx": pd.read_excel, "out.csv.gz": pd.read_csv}


@pytest.mark.parametrize("name", READ)
def test_a_packed_output_is_written_again_if_lost_and_never_if_edited(desk, name):
    source, out = desk.write("in.txt", ["a", "!invalid"]), desk.folder / name
    batch, before = Batch(out, desk.stack.client), desk.completed()
    for how in ({}, {"retry_failed": True}):
        assert batch.run(source, **how).failed == 1
    out.unlink()
    batch.run(source)
    table = READ[name](out)
    assert (table["output"][0], table["error"][1][:15]) == (expected_text("a"), "invalid_request")
    assert desk.completed() - before == 1

    out.write_bytes(edited := out.read_bytes() + b" ")
    with pytest.raises(BatchConflict, match="has been changed"):
        batch.run(source, retry_failed=True)
    assert out.read_bytes() == edited


@pytest.mark.slow
def test_cancel_writes_a_whole_file_and_a_new_run_completes_it(idle):
    source, out = idle.write("in.txt", ["a", "b"]), idle.folder / "out.parquet"
    batch = Batch(out, idle.stack.client)
    try:
        batch.start(source)
        wait_until(idle.waiting)
    finally:
        batch.cancel()
    assert pd.read_parquet(out)["error"].str.startswith("batch_cancelled").tolist() == [True] * 2
    idle.stack.worker()
    for _ in range(2):
        assert batch.run(source).succeeded == 2
    assert pd.read_parquet(out)["output"].tolist() == [expected_text("a"), expected_text("b")]


@pytest.mark.parametrize("names", [("in.txt", "out.xlsx"), ("in.parquet", "out.csv")])
def test_without_the_extra_the_message_names_it(idle, names):
    program = "import sys; sys.modules['pyarrow'] = None; from tokenq.cli import main; main()"
    arguments = ["batch", idle.write(names[0], "a"), "-o", idle.folder / names[1]]
    argv = [sys.executable, "-c", program, *arguments]
    run = subprocess.run(argv, env=idle.stack.env(), capture_output=True, text=True)
    assert (run.returncode, "with the extra [tables]" in run.stderr) == (2, True), run.stderr
