import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from tests.support.batch_files import fields_in, problems_in
from tokenq import InvalidRequest, UnknownModel
from tokenq.batch import BadFile, Batch, check_file
from tokenq_worker.engines.fake import expected_text

PROMPTS = ["first", "Grüße, 世界", "third"]
CLEAN = {
    "in.jsonl": "".join(json.dumps({"prompt": p}, ensure_ascii=False) + "\n" for p in PROMPTS),
    "in.csv": 'id,prompt\n1,first\n2,"Grüße, 世界"\n3,third\n',
    "in.txt": "first \nGrüße, 世界\nthird\n",
}
SAVED = {
    "clean": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n  \n"),
    "no final newline": lambda text: text.rstrip("\n"),
}


@pytest.mark.parametrize("name", CLEAN)
@pytest.mark.parametrize("saved", SAVED)
def test_a_file_as_editors_save_it_reads_as_the_clean_one(idle, name, saved):
    source = idle.write(name, SAVED[saved](CLEAN[name]))
    assert fields_in(source) == [{"prompt": prompt} for prompt in PROMPTS]


@pytest.mark.parametrize(
    "saved",
    [
        '\ufeffID;Prompt\r\n1;"two\r\nlines, ""quoted"""\r\n2;plain, too\r\n;\r\n',
        'sep=;\nID;Prompt\n1;"two\nlines, ""quoted"""\n2;plain, too',
        'ID\t PROMPT \n1\t"two\nlines, ""quoted"""\n2\tplain, too\n',
        'ID, Prompt\n1, "two\nlines, ""quoted"""\n2, "plain, too"\n',
        ',\nID,prompt\n1,"two\nlines, ""quoted""",\n2,"plain, too",,\n',
    ],
)
def test_a_spreadsheets_csv_runs_as_the_clean_one(desk, saved):
    desk.batch.run(desk.write("in.csv", saved))
    assert desk.texts() == [expected_text('two\nlines, "quoted"'), expected_text("plain, too")]


@pytest.mark.parametrize("name", CLEAN)
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_refused_with_the_option_that_reads_it(idle, name, encoding):
    source = idle.write(name, CLEAN[name].replace("世界", "€").encode(encoding))
    with pytest.raises(BadFile, match=r"not UTF-8.*--encoding.*utf-16.*cp1252"):
        idle.batch.run(source)
    assert fields_in(source, encoding=encoding)[1] == {"prompt": "Grüße, €"}


def test_bad_rows_are_reported_by_line_and_nothing_is_submitted(idle):
    good = {"prompt": "secret"}
    rows = [
        good,
        "null",
        "",
        good,
        {"prompt": "secret", "max_token": 1},
        good,
        '{"prompt": "secret',
    ]
    rows += [{"prompt": "secret", "job_id": "a"}, {"custom_id": [], "prompt": "secret"}, {}]
    with pytest.raises(BadFile, match=r"6 bad rows.*line 2") as refusal:
        idle.batch.run(idle.write("in.jsonl", rows))
    problems = dict(refusal.value.problems)
    assert list(problems) == [2, 5, 7, 8, 9, 10]
    assert problems[5].startswith("max_token: unknown field, which looks like max_tokens")
    assert problems[7].startswith("broken JSON")
    assert "secret" not in str(problems)
    assert not idle.jobs_in_redis()
    assert not list(idle.folder.glob("out*"))


def test_allowed_bad_rows_keep_their_place_in_the_output(desk):
    source = desk.write("in.jsonl", ["{", {"prompt": "a"}, "null", {"prompt": "b"}])
    status = desk.batch.run(source, allow_bad_rows=True)
    assert (status.succeeded, status.failed) == (2, 2)
    assert desk.texts() == [None, expected_text("a"), None, expected_text("b")]
    assert desk.lines()[2]["error"] == {"code": "invalid_request", "message": "not a JSON object"}


def test_a_repeated_custom_id_is_refused_with_both_lines(idle):
    rows = [{"custom_id": name, "prompt": "p"} for name in ("a", 7, "b", "a", "7")]
    assert problems_in(idle.write("in.jsonl", rows), allow_bad_rows=True) == {
        4: "custom_id 'a' is also on line 1",
        5: "custom_id '7' is also on line 2",
    }
    assert list(problems_in(idle.write("in.csv", "Custom ID,prompt\nx,a\nx,b\n"))) == [3]


def test_csv_problems_name_the_line_on_which_the_row_starts(idle):
    table = 'id,prompt\n1,"two\nlines"\n2,a,b\n3\n4, \nid,prompt\n5,"open\n6,swallowed\n'
    problems = problems_in(idle.write("in.csv", table))
    assert list(problems) == [4, 5, 6, 7, 8]
    assert "not closed properly by line 9" in problems[8]


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("in.csv", "id,text\n1,prompt\n", {}, "no columns called 'prompt'.*line 1.*'text'"),
        ("in.csv", "prompt,Prompt\na,b\n", {}, "2 columns called 'prompt'"),
        ("in.csv", "a\n1\n", {"template": '{"b": 1} {a}'}, "{{ and }}"),
        ("in.csv", "a\n1\n", {"template": "same for all"}, "names no column"),
        ("in.csv", "prompt\n", {}, "has no rows"),
        ("in.jsonl", "", {}, "has no rows"),
        ("in.json", '["a", "b"]', {}, "is not JSONL or an array of objects"),
        ("in.jsonl", '{"prompt": "a"}', {"sheet": "a"}, "--sheet does not apply"),
        ("in.dat", "a", {}, "--format"),
        ("in.xls", "a", {}, r"save .* as \.xlsx"),
        ("in.xlsx", "PK", {}, r"not an \.xlsx workbook"),
        ("in.parquet", "PAR1", {}, "not a Parquet file"),
        ("in.csv", "PK\3\4", {}, "is a workbook or a zip archive"),
        ("in.txt", "a", {"encoding": "latin-99"}, "no text encoding"),
        ("in.txt", "a", {"n": 2, "best_of": 1}, "line 1: best_of is below n"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(idle, name, content, options, message):
    with pytest.raises(BadFile, match=message):
        check_file(idle.write(name, content), **options)


def test_a_template_takes_any_column_name_and_leaves_cells_alone(idle):
    source = idle.write("in.csv", "User.Name;Q: text\n{x};{{y}}\n")
    template = '{{"who": "{user.name}"}} {Q: text}'
    assert fields_in(source, template=template, system="s") == [
        {
            "messages": [
                {"role": "system", "content": "s"},
                {"role": "user", "content": '{"who": "{x}"} {{y}}'},
            ]
        }
    ]


def test_defaults_fill_only_what_a_row_leaves_open(desk):
    rows = [
        {"prompt": "a"},
        {"prompt": "a", "max_tokens": 5.0},
        {"prompt": "a", "max_tokens": None},
    ]
    source = desk.write("in.jsonl", rows)
    desk.batch.run(source, max_tokens=2)
    assert desk.texts() == [expected_text("a", count) for count in (2, 5, 2)]
    with pytest.raises(ValidationError, match="max_token: unknown field"):
        desk.batch.run(source, max_token=2)
    with pytest.raises(ValidationError, match="temperature: Input should be less"):
        desk.batch.run(source, temperature=9)


def test_models_are_checked_before_anything_is_submitted(desk):
    before = desk.completed()
    source = desk.write("in.jsonl", [{"prompt": "a"}, {"prompt": "a", "model": "gpt-4o"}])
    with pytest.raises(UnknownModel, match=r"line 2: unknown model 'gpt-4o'.*scripted"):
        desk.batch.run(source)
    with pytest.raises(InvalidRequest, match=r"line 1.*cannot make embeddings"):
        desk.batch.run(desk.write("in.txt", "a"), embed=True)
    with pytest.raises(BadFile, match="several choices"):
        Batch(desk.folder / "out.csv", desk.stack.client).run(desk.folder / "in.txt", n=2)
    with pytest.raises(InvalidRequest, match=r"cannot write \.ods"):
        Batch(desk.folder / "out.ods", desk.stack.client).run(desk.folder / "in.txt")
    assert desk.completed() == before


CELL = st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")).filter(str.strip)


@settings(max_examples=60)
@given(st.lists(st.tuples(CELL, CELL), min_size=1), st.sampled_from(",;\t|"))
def test_any_table_reads_back_as_it_was_written(tmp_path_factory, rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("a note", "prompt"), *rows])
    source = tmp_path_factory.getbasetemp() / "any.csv"
    source.write_bytes(text.getvalue().encode())
    assert fields_in(source, quotes="csv") == [{"prompt": prompt} for _, prompt in rows]


def test_a_table_of_one_column_keeps_its_commas(tmp_path):
    for name in ("one.tsv", "one.csv"):
        (tmp_path / name).write_text("prompt\nOnce upon a time,\n")
    assert fields_in(tmp_path / "one.tsv") == [{"prompt": "Once upon a time,"}]
    with pytest.raises(BadFile, match="put quotes around"):
        check_file(tmp_path / "one.csv")
