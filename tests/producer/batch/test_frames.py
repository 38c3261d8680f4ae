from datetime import date

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from harness.processes import wait_until
from tokenq.batch import BadFile, run_table
from tokenq_worker.engines.fake import expected_text

COLUMNS = {"Prompt": ["a", "!invalid"], "output": [2**60, None], "day": [date(2024, 3, 4), None]}
ADDED = ["output_2", "finish_reason", "prompt_tokens", "completion_tokens", "error"]


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table, pa.record_batch])
def test_a_table_comes_back_as_the_same_kind_with_the_answers(desk, make):
    table = make(COLUMNS)
    answered = run_table(table, desk.stack.client, max_tokens=2)
    assert type(answered) is type(table)
    assert answered.select(list(COLUMNS)).equals(table)
    good, failed = pa.table(answered).select(ADDED).to_pylist()
    assert list(good.values()) == [expected_text("a", 2), "length", 1, 2, None]
    assert failed["error"].startswith("invalid_request")


def test_pandas_keeps_its_index_and_whatever_its_columns_hold(desk):
    columns = {"q": [1, "!invalid"], 7: [object(), {1}], "n": [5, None]}
    frame = pd.DataFrame(columns, index=["x", "x"])
    answered = run_table(frame, desk.stack.client, template="{q} {n}")
    pd.testing.assert_frame_equal(answered[list(columns)], frame)
    assert list(frame.columns) == list(columns)
    assert answered["output"].iloc[0] == expected_text("1 5")
    assert answered["completion_tokens"].tolist() == [16, pd.NA]


def test_a_bad_table_is_refused(desk):
    with pytest.raises(BadFile, match=r"^the table has 1 bad row.*line 2: nothing in column"):
        run_table(pd.DataFrame({"prompt": ["a", None]}), desk.stack.client)
    with pytest.raises(BadFile, match=r"^the table has no columns called 'prompt': it has 'q'"):
        run_table(pd.DataFrame({"q": ["a"]}), desk.stack.client)
    with pytest.raises(TypeError, match="not a LazyFrame"):
        run_table(pl.LazyFrame(COLUMNS), desk.stack.client)


def test_with_a_checkpoint_no_row_runs_twice(desk):
    before, table = desk.completed(), pa.table(COLUMNS)
    first, second = (
        run_table(table, desk.stack.client, checkpoint=desk.folder / "c") for _ in "12"
    )
    assert (first, desk.completed() - before) == (second, 1)


def test_an_interrupted_call_leaves_no_job_behind(idle):
    def interrupt(_):
        wait_until(idle.waiting)
        raise RuntimeError

    with pytest.raises(RuntimeError):
        run_table(pa.table(COLUMNS), idle.stack.client, on_progress=interrupt)
    assert not idle.jobs_in_redis()
