import gzip

import pytest

from tests.support.batch_files import convert, problems_in, prompts_in
from tokenq.batch import BadFile, check_file
from tokenq.batch.formats.text import read_pieces
from tokenq_schemas import limits


@pytest.fixture
def saved(tmp_path):
    def saved(name, text):
        (tmp_path / name).write_bytes(
            gzip.compress(text.encode()) if ".gz" in name else text.encode()
        )
        return tmp_path / name

    return saved


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("in.jsonl.gz", '{"prompt": "a, b"}\r\n'),
        ("in.json.gz", '\ufeff[{"prompt": "a, b"}]'),
        ("in.json", '{\n  "prompt": "a, b"\n}\n'),
        ("in.TSV.gz", "prompt\na, b\n"),
        ("in.txt.gz", "a, b"),
        ("in.txt", 'custom_id\tPrompt\r\n1\t"a, b"\r\n'),
        ("in.txt", "Survey\nid\tprompt\n1\ta, b\n"),
        ("in.txt", "prompt\r\na, b\r\n"),
        ("in.csv", "Survey, May 2024\n\nid;n;prompt\n1;2;a, b\n"),
        ("in.csv", '"Order\nid",prompt\n1,"a, b"\n'),
    ],
)
def test_each_way_to_save_a_row_gives_the_same_prompt(saved, name, text):
    assert prompts_in(saved(name, text)) == ["a, b"]


def test_text_that_looks_like_a_table_needs_a_column_or_a_format(saved):
    source = saved("in.txt", "id\ttext\n1\ta\n")
    with pytest.raises(BadFile, match=r"tabs in each line.*--column.*--format text"):
        check_file(source)
    assert prompts_in(source, column="text") == ["a"]
    assert prompts_in(source, format="text") == ["id\ttext", "1\ta"]


def test_quotes_that_may_be_plain_text_are_never_guessed(saved):
    source = saved("in.tsv", 'id\tprompt\n1\t"Hi\n2\tplain\n3\t6 foot 2"\n')
    assert "lines 2 to 4" in problems_in(source)[2]
    assert prompts_in(source, quotes="literal") == ['"Hi', "plain", '6 foot 2"']
    assert prompts_in(source, quotes="csv") == ["Hi\n2\tplain\n3\t6 foot 2"]
    source = saved("in.tsv", 'id\tprompt\n1\t"Carpe diem" means?\n')
    assert "--quotes literal" in problems_in(source)[2]


def test_an_output_named_gz_is_gzipped(saved):
    source = saved("in.txt", "a")
    packed, plain = convert(source, "out.csv.gz"), convert(source, "out.csv")
    assert gzip.decompress(packed.read_bytes()) == plain.read_bytes()


def test_gzip_that_is_cut_short_or_unpacks_too_far_is_refused(saved, monkeypatch):
    source = saved("in.txt.gz", "\n".join(map(str, range(1000))))
    for name, unit in (("MAX_BATCH_ROWS", "rows"), ("MAX_BATCH_BYTES", "bytes")):
        monkeypatch.setattr(limits, name, 999)
        with pytest.raises(BadFile, match=f"more than the limit of 999 {unit}"):
            check_file(source)
    monkeypatch.undo()
    source.write_bytes(gzip.compress(b"a" * 2**22) * 1000)
    with pytest.raises(BadFile, match="over 500 times its size"):
        check_file(source)
    source.write_bytes(source.read_bytes()[:100])
    with pytest.raises(BadFile, match="damaged or incomplete gzip"):
        check_file(source)


@pytest.mark.parametrize(
    ("name", "start", "row", "limit"),
    [
        ("in.jsonl.gz", "", '{"prompt": "a"}\n', "5,000,000 rows"),
        ("in.json.gz", "[", '{"prompt": "a"},', "8 lines or objects"),
        ("in.csv.gz", "prompt\n", "a\n", "8 lines or objects"),
        ("in.txt.gz", "", "\n", "8 lines or objects"),
    ],
)
def test_gzip_of_countless_tiny_rows_is_refused_before_one_is_read(saved, name, start, row, limit):
    source = saved(name, start)
    source.write_bytes(source.read_bytes() + gzip.compress(row.encode() * 10**5) * 60)
    with pytest.raises(BadFile, match=limit):
        next(read_pieces(source, "utf-8"))
