import json
from typing import Literal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pydantic import BaseModel

from tests.support.batch_files import convert, result_of
from tokenq.batch import Batch


class Place(BaseModel):
    city: str


class Review(BaseModel):
    mood: Literal["good", "bad"]
    stars: int | None
    score: float
    tags: list[str]
    place: Place
    prompt: bool


ANSWER = {
    "mood": "bad",
    "stars": 2,
    "score": 1,
    "tags": ["a"],
    "place": {"city": "=x"},
    "prompt": True,
}
CUT = result_of('{"mood":', "length")


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in.txt").write_text("a\nb\n")
    return tmp_path / "in.txt"


def test_a_schema_gives_a_column_for_each_field(source):
    answers = [json.dumps(ANSWER), CUT]
    good, cut = pq.read_table(convert(source, "out.parquet", answers, schema=Review)).to_pylist()
    assert list(good.items())[2:8] == [
        ("mood", "bad"), ("stars", 2), ("score", 1.0), ("tags", ["a"]),
        ("place", '{"city":"=x"}'), ("prompt_2", True),
    ]  # fmt: skip
    assert (cut["mood"], cut["error"][:31]) == (None, "cut_off: the answer was cut off")
    row = convert(source, "out.csv", answers, schema=Review).read_text().splitlines()[1]
    assert row.endswith(',"bad",2,1,"[""a""]","{""city"":""=x""}","true","stop",2,1,""')
    line = convert(source, "out.jsonl", answers, schema=Review).read_text().splitlines()[0]
    assert json.loads(line)["parsed"] == ANSWER


def test_columns_have_the_schemas_types_even_if_every_row_failed(source):
    schema = pq.read_schema(convert(source, "out.parquet", [CUT, CUT], schema=Review))
    types = [schema.field(name).type for name in ("output", "stars", "score", "prompt_tokens")]
    assert types == [pa.string(), pa.int64(), pa.float64(), pa.int64()]


def test_an_embedding_is_a_list_of_floats_in_parquet(source):
    answers = [result_of("", embedding=[0.5, 1.0])] * 2
    column = pq.read_table(convert(source, "out.parquet", answers, embed=True))["output"]
    assert (column.type, column[0].as_py()) == (pa.list_(pa.float32()), [0.5, 1.0])


@pytest.mark.parametrize(
    ("options", "text", "fails"),
    [
        ({"response_format": {"type": "json_object"}}, '{"a":', True),
        ({"response_format": {"type": "json_object"}}, '{"a": 1}', False),
        ({"response_format": {"type": "text"}}, "some", False),
        ({"structured_outputs": {"choice": ["yes"]}}, "ye", True),
        ({"structured_outputs": {"choice": ["yes"]}}, "yes", False),
    ],
)
def test_only_an_answer_that_lacks_its_end_is_cut_off(source, options, text, fails):
    output = convert(source, "out.jsonl", [result_of(text, "length")], **options)
    assert bool(json.loads(output.read_text().splitlines()[0])["error"]) == fails


def test_a_schema_on_real_vllm(real_stack, desk_on):
    desk, schema = desk_on(real_stack), {"type": "object", "additionalProperties": False}
    schema |= {"properties": {"mood": {"enum": ["good", "bad"]}, "sure": {"type": "boolean"}}}
    schema |= {"required": ["mood", "sure"]}
    rows = [{"id": 1, "prompt": "Great!", "max_tokens": 60}, {"id": 2, "prompt": "Awful."}]
    flags = "--schema", desk.write("schema.json", [schema]), "--chat", "--max-tokens", 4
    out = desk.folder / "out.parquet"
    assert desk.command(desk.write("in.jsonl", rows), "-o", out, *flags).wait() == 1
    whole, cut = pq.read_table(out).to_pylist()
    assert json.loads(whole["output"]) == {"mood": whole["mood"], "sure": whole["sure"]}
    assert cut["error"].startswith("cut_off: the answer was cut off after 4 tokens")
    assert Batch(out).status().failed == 1
