import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.batch_files import convert, fields_in, problems_in, prompts_in
from tokenq.batch import BadFile, check_file
from tokenq_schemas import limits

MOMENT = datetime(2024, 3, 4, 10, 0, tzinfo=UTC)
COLUMNS = {
    "zip": pa.array(["00123", None, ""]),
    "long": pa.array([2**63 - 1, None, -(2**63)]),
    "unsigned": pa.array([2**64 - 1, None, 0], pa.uint64()),
    "small": pa.array([1, None, -128], pa.int8()),
    "double": pa.array([0.1 + 0.2, None, float("-inf")]),
    "single": pa.array([0.1, None, float("inf")], pa.float32()),
    "half": pa.array([0.5, None, 2], pa.float16()),
    "money": pa.array([Decimal("1.10"), None, Decimal("-0.01")], pa.decimal128(30, 2)),
    "flag": pa.array([True, None, False]),
    "nothing": pa.nulls(3),
    "day": pa.array([date(2024, 3, 4), None, date(1, 1, 1)]),
    "zoned": pa.array([1709546400000000001, None, 0], pa.timestamp("ns", "Europe/Oslo")),
    "naive": pa.array([MOMENT, None, datetime.max], pa.timestamp("us")),
    "clock": pa.array([time(9, 30), None, time(0, 0, 0, 1)]),
    "span": pa.array([timedelta(seconds=90), None, timedelta()], pa.duration("s")),
    "bytes": pa.array([b"\xff\xfe", None, b""]),
    "uuid": pa.array([b"a" * 16, None, bytes(16)], pa.uuid()),
    "grade": pa.DictionaryArray.from_arrays([2, None, 0], ["low", "mid", "high"], ordered=True),
    "tags": pa.array([["a", None], None, []]),
    "pair": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float32(), 2)),
    "nested": pa.array([{"at": [MOMENT], "raw": b"\xff"}, None, {"at": None, "raw": None}]),
    "map": pa.array([[("k", date.max)], None, []], pa.map_(pa.string(), pa.date32())),
}


@pytest.fixture
def saved(tmp_path):
    def saved(columns, **how):
        pq.write_table(pa.table(columns), tmp_path / "in.parquet", **how)
        return tmp_path / "in.parquet"

    return saved


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_of_any_type_comes_back_unchanged(saved, name):
    source = saved({"prompt": list("abc"), name: COLUMNS[name]}, row_group_size=2)
    before, after = pq.read_table(source), pq.read_table(convert(source, "out.parquet"))
    assert after.schema.field(name) == before.schema.field(name)
    assert after[name].combine_chunks().equals(before[name].combine_chunks())


def test_other_outputs_and_prompts_spell_each_type_as_people_do(saved):
    source = saved({"prompt": list("abc"), **COLUMNS})
    first, second, _ = map(json.loads, convert(source, "out.jsonl").read_text().splitlines())
    assert first["input"].items() >= {
        "zip": "00123", "long": 2**63 - 1, "single": 0.1, "money": "1.10", "day": "2024-03-04",
        "zoned": "2024-03-04 11:00:00.000000001+0100", "naive": "2024-03-04 10:00:00",
        "clock": "09:30:00", "span": "90 s", "grade": "high", "tags": ["a", None],
    }.items()  # fmt: skip
    assert {key for key, cell in second["input"].items() if cell} == {"prompt", "pair"}
    assert prompts_in(source, template="{prompt} {zip} {day} {money} {half}")[::2] == [
        "a 00123 2024-03-04 1.10 0.5",
        "c  0001-01-01 -0.01 2",
    ]
    assert '"a","00123",9223372036854775807,' in convert(source, "out.csv").read_text()


def test_pandas_and_polars_read_back_what_they_wrote(tmp_path):
    source = tmp_path / "in.parquet"
    frame = pd.DataFrame(
        {
            "prompt": ["a", "b"],
            "count": pd.array([1, None], "Int64"),
            "size": pd.Categorical(["L", "S"], ["S", "M", "L"], ordered=True),
            "month": pd.period_range("2024-01", periods=2, freq="M"),
            "range": pd.interval_range(0, 2),
        },
        pd.Index(["x", "y"], name="key"),
    )
    frame.to_parquet(source)
    back = pd.read_parquet(convert(source, "out.parquet"))
    pd.testing.assert_frame_equal(back[frame.columns], frame)
    assert list(back["output"]) == ["ok", "ok"]

    size = pl.Series(["L", "S"], dtype=pl.Enum(["S", "M", "L"]))
    frame = pl.DataFrame({"prompt": ["a", "b"], "size": size, "at": [MOMENT, None], "l": [[1], []]})
    frame.write_parquet(source)
    back = pl.read_parquet(convert(source, "out.parquet")).select(frame.columns)
    assert (back.schema, back.rows()) == (frame.schema, frame.rows())


def test_json_values_get_the_one_type_that_holds_them_all(tmp_path):
    values = {
        "whole": [1, None, 2**60],
        "real": [1, 2.5, None],
        "huge": [2**70, 1, None],
        "inexact": [2**60 + 1, 0.5, None],
        "mixed": ["007", 7, True],
        "tags": [["a"], [], None],
        "object": [{"date": "x"}, None, [{"a": 1}]],
    }
    rows = [{"prompt": "p"} | {key: v[at] for key, v in values.items()} for at in range(3)]
    rows[2]["late"] = False
    (source := tmp_path / "in.json").write_text(json.dumps(rows))
    back = pq.read_table(convert(source, "out.parquet")).to_pydict()
    assert {key: back[key] for key in [*values, "late"]} == values | {
        "huge": [str(2**70), "1", None],
        "inexact": [str(2**60 + 1), "0.5", None],
        "mixed": ["007", "7", "true"],
        "object": ['{"date":"x"}', None, '[{"a":1}]'],
        "late": [None, None, False],
    }


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_text_is_read_in_each_encoding(saved, encoding):
    how = {"use_dictionary": False, "column_encoding": encoding, "data_page_version": "2.0"}
    assert prompts_in(saved({"prompt": ["aa", "ab"]}, **how)) == ["aa", "ab"]


def test_sparks_timestamps_keep_their_year(saved):
    columns = {"prompt": ["a"], "until": [datetime(9999, 12, 31)]}
    source = saved(columns, use_deprecated_int96_timestamps=True, store_schema=False)
    assert pq.read_table(convert(source, "out.parquet"))["until"].to_pylist() == columns["until"]


def test_a_column_of_chats_runs_as_chats(saved):
    chats = [[{"role": "user", "content": "a", "name": "n"}], [{"role": "user", "content": "b"}]]
    assert fields_in(saved({"messages": chats})) == [{"messages": chat} for chat in chats]


def test_a_bad_row_is_reported_by_its_number(saved):
    source = saved({"custom_id": [1.0, 2.0, 1.0], "prompt": ["a", None, "c"]})
    assert problems_in(source) == {
        2: "nothing in column 'prompt'",
        3: "custom_id '1' is also on line 1",
    }
    with pytest.raises(BadFile, match=r"no columns called 'text': it has 'custom_id', 'prompt'"):
        check_file(source, column="text")
    source.write_bytes(source.read_bytes()[:-20])
    with pytest.raises(BadFile, match="damaged or incomplete"):
        check_file(source)


def test_a_small_file_that_unpacks_too_far_is_refused_before_any_row_is_checked(saved, monkeypatch):
    with pytest.raises(BadFile, match="limit of 5,000,000 rows"):
        check_file(saved({"prompt": pa.nulls(limits.MAX_BATCH_ROWS + 1, pa.string())}))
    with pytest.raises(BadFile, match="a sheet holds 1,048,575 rows"):
        check_file(saved({"prompt": pa.nulls(2**20, pa.string())}), "out.xlsx")
    monkeypatch.setattr(limits, "MAX_BATCH_BYTES", 2**26)
    repeated = pa.DictionaryArray.from_arrays([0] * 50_000, ["x" * 2**23])
    for store_schema in (True, False):
        with pytest.raises(BadFile, match=r"unpacks to more than the limit of .* bytes"):
            check_file(saved({"prompt": repeated}, store_schema=store_schema))
