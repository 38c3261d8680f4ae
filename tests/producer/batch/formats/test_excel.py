import csv
import json
import zipfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.batch_files import convert, problems_in, prompts_in
from tokenq.batch import BadFile, check_file, rendering
from tokenq_schemas import limits

CELLS = {
    "text": ("00123", None),
    "zip": (123, "00000"),
    "share": (0.125, "0.0%"),
    "whole": (1300, None),
    "flag": (True, None),
    "day": (datetime(2024, 3, 4), "dd/mm/yyyy"),
    "moment": (datetime(2024, 3, 4, 10, 30), "yyyy-mm-dd hh:mm"),
    "clock": (time(9, 30), "h:mm"),
    "span": (timedelta(hours=26), "[h]:mm:ss"),
    "gap": (None, None),
}


@pytest.fixture
def saved(tmp_path):
    """With XlsxWriter, which lays a file out as Excel does. A cell may be (value, format)."""

    def saved(sheets, **how):
        with xlsxwriter.Workbook(tmp_path / "in.xlsx", how) as book:
            for name, rows in (sheets if isinstance(sheets, dict) else {"Data": sheets}).items():
                sheet = book.add_worksheet(name)
                for number, row in enumerate(rows):
                    for column, cell in enumerate(row):
                        value, form = cell if isinstance(cell, tuple) else (cell, None)
                        style = form and book.add_format({"num_format": form})
                        sheet.write(number, column, value, style)
        return tmp_path / "in.xlsx"

    return saved


def cells_in(path):
    header, *rows = openpyxl.load_workbook(path).active.rows
    return [{name.value: cell for name, cell in zip(header, row, strict=True)} for row in rows]


def rewritten(path, part, change):
    with zipfile.ZipFile(path) as old:
        parts = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name, content in (parts | {part: change(parts[part])}).items():
            new.writestr(name, content)
    return path


@pytest.mark.parametrize("how", [{}, {"constant_memory": True}, {"date_1904": True}])
def test_cells_come_back_with_their_values_and_formats(saved, how):
    source = saved([["prompt", *CELLS], ["p", *CELLS.values()]], **how)
    [row] = cells_in(convert(source, "out.xlsx"))
    assert {name: (row[name].value, row[name].number_format) for name in CELLS} == {
        name: (value, form or "General") for name, (value, form) in CELLS.items()
    }
    assert json.loads(convert(source, "out.jsonl").read_text())["input"] == {
        "prompt": "p", "text": "00123", "zip": "00123", "share": 0.125, "whole": 1300, "flag": True,
        "day": "2024-03-04", "moment": "2024-03-04 10:30:00", "clock": "09:30:00",
        "span": "26:00:00", "gap": None,
    }  # fmt: skip
    [row] = pq.read_table(convert(source, "out.parquet")).to_pylist()
    assert [row[name] for name in ("zip", "whole", "day", "moment", "clock")] == [
        "00123", 1300, date(2024, 3, 4), datetime(2024, 3, 4, 10, 30), time(9, 30),
    ]  # fmt: skip


def test_a_date_in_the_readers_own_order_stays_so(saved):
    [row] = cells_in(convert(saved([["prompt", "day"], ["p", (date(2024, 3, 4), 14)]]), "out.xlsx"))
    with zipfile.ZipFile(saved([]).with_name("out.xlsx")) as book:
        assert b'<xf numFmtId="14"' in book.read("xl/styles.xml")
    assert row["day"].value == datetime(2024, 3, 4)


@pytest.mark.parametrize("engine", ["openpyxl", "xlsxwriter"])
def test_a_workbook_from_pandas(tmp_path, engine):
    frame = pd.DataFrame({"Prompt": ["a\nb", "c", "=B2&B3"], "n": [1, None, 3]})
    frame.to_excel(source := tmp_path / "in.xlsx", engine=engine)
    assert prompts_in(source, template="{n}:{prompt}")[:2] == ["1:a\nb", ":c"]
    assert "formula that was never calculated" in problems_in(source)[4]


def test_the_table_is_found_below_a_title_on_whichever_sheet_has_it(saved):
    table = [
        ["Survey"],
        [],
        [None, "id", "prompt"],
        [None, 1, "a", None, "note"],
        [],
        [None, 2, "b"],
    ]
    source = saved({"About": [["Read me"]], "Data": table})
    assert prompts_in(source) == ["a", "b"]
    with convert(source, "out.csv").open() as file:
        assert [row[:6] for row in csv.reader(file)][1:] == [
            ["", "1", "a", "", "note", "ok"],
            ["", "2", "b", "", "", "ok"],
        ]
    source = saved({"May": table, "June": [["prompt"], ["c"], ["#N/A"]]})
    with pytest.raises(BadFile, match="'May', 'June': pick one with --sheet"):
        check_file(source)
    assert problems_in(source, sheet="june") == {3: "column 'prompt' has the error #N/A"}
    with pytest.raises(BadFile, match="no sheet 'July', only 'May', 'June'"):
        check_file(source, sheet="July")


def test_formulas_give_their_results_and_styled_text_its_text(tmp_path):
    with xlsxwriter.Workbook(source := tmp_path / "in.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, "prompt")
        sheet.write_formula(1, 0, '="a"&"b"', None, "ab")
        sheet.write_rich_string(2, 0, "plain ", book.add_format({"bold": True}), "bold")
        sheet.write_formula(3, 0, "=1-1", None, 0)
    rewritten(source, "xl/workbook.xml", lambda xml: xml.replace(b' fullCalcOnLoad="1"', b""))
    assert prompts_in(source) == ["ab", "plain bold", "0"]


@settings(max_examples=40, deadline=None)
@given(st.text(st.characters(codec="utf-8")).filter(str.strip))
@example("<r><t>a</t></r>")
@example(" a\r\n_x000D_\0\uffff")
@example("_x0041_x0042_")
@example("_x0041\x01")
def test_any_text_is_read_back_as_it_was_written(tmp_path_factory, text):
    (source := tmp_path_factory.getbasetemp() / "any.txt").write_text("p")
    assert prompts_in(convert(source, "any.xlsx", [text]), column="output") == [text]


def test_text_stays_text(tmp_path):
    texts = ["=1+1", "{=A1}", "+47 555", "007", "1e5", "TRUE", "2024-01-02", "http://a.example"]
    (source := tmp_path / "in.csv").write_text("prompt\n" + "\n".join(texts))
    rows = cells_in(convert(source, "out.xlsx", texts))
    for name in ("prompt", "output"):
        assert [(r[name].value, r[name].data_type, r[name].hyperlink) for r in rows] == [
            (text, "s", None) for text in texts
        ]
    assert '\n"\'=1+1",' in convert(tmp_path / "out.xlsx", "out.csv").read_text()


def test_what_excel_cannot_hold_exactly_is_written_as_text(tmp_path):
    pairs = [
        (2**60 + 1, str(2**60 + 1)),
        (10**14, 10**14),
        (0.1 + 0.2, 0.1 + 0.2),
        (float("inf"), "Infinity"),
        (Decimal("1.10"), 1.1),
        (Decimal("1234567890.1234567"), "1234567890.1234567"),
        (date(2024, 3, 4), datetime(2024, 3, 4)),
        (date(1850, 1, 2), "1850-01-02"),
        (datetime(2024, 3, 4, 1, 2, 3, 4), "2024-03-04 01:02:03.000004"),
        (datetime(2024, 3, 4, tzinfo=UTC), "2024-03-04 00:00:00Z"),
        ([1, 2], "[1,2]"),
    ]
    table = pa.table({"prompt": ["p"]} | {str(at): [pair[0]] for at, pair in enumerate(pairs)})
    pq.write_table(table, source := tmp_path / "in.parquet")
    [row] = cells_in(convert(source, "out.xlsx"))
    assert [row[str(at)].value for at in range(len(pairs))] == [cell for _, cell in pairs]


def test_a_long_text_goes_on_in_further_columns_and_too_many_rows_are_refused(
    tmp_path, monkeypatch
):
    (source := tmp_path / "in.txt").write_text("a\nb\n")
    long, short = cells_in(convert(source, "out.xlsx", [text := "😀" * 40_000]))
    parts = [long[name].value for name in ("output", "output (part 2)", "output (part 3)")]
    assert ("".join(parts), len(parts[0])) == (text, 16_383)
    assert (short["output"].value, short["output (part 2)"].value) == ("ok", None)
    monkeypatch.setattr(rendering, "MAX_SHEET_ROWS", 1)
    with pytest.raises(BadFile, match=r"a sheet holds .* write \.parquet"):
        check_file(source, "out.xlsx")


@pytest.mark.parametrize(
    ("part", "old", "new", "message"),
    [
        ("worksheets/sheet1", b"</row>", b" " * 2**26 + b"</row>", "unpacks to more than"),
        ("worksheets/sheet1", b"</row>", b" " * 2**24 + b" " * 2**17 + b"</row>", "a row of over"),
        ("styles", b"<fonts", b" " * 2**24 + b"<fonts", "styles.xml is over the limit"),
        ("worksheets/sheet1", b'r="A2"', b'r="XFD2"', "over 16,000 columns"),
        ("worksheets/sheet1", b"</sheetData>", b"", "damaged"),
        ("worksheets/sheet1", b' t="s"><v>1<', b"><v>1e999<", "out of range"),
        ("worksheets/sheet1", b"<v>1</v>", b"<v>9</v>", "damaged"),
    ],
    ids=range(7),
)
def test_a_damaged_or_inflated_workbook_is_refused(saved, monkeypatch, part, old, new, message):
    monkeypatch.setattr(limits, "MAX_BATCH_BYTES", 2**26)
    source = rewritten(
        saved([["prompt"], ["a"]]), f"xl/{part}.xml", lambda x: x.replace(old, new, 1)
    )
    with pytest.raises(BadFile, match=message):
        check_file(source)
