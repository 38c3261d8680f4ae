import csv
import json

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.batch_files import convert, fields_in, problems_in, prompts_in
from tokenq.batch import BadFile, check_file
from tokenq.batch.formats import json_values, text

CHAT = [{"role": "user", "content": "a"}]


@pytest.fixture
def saved(tmp_path):
    def saved(*rows, raw=None):
        (tmp_path / "in.json").write_text(raw or "\n".join(map(json.dumps, rows)))
        return tmp_path / "in.json"

    return saved


def test_other_keys_are_kept_and_settings_still_apply(saved):
    rows = [
        {"id": 2**70, "prompt": "a", "label": {"k": [1]}, "max_tokens": 3},
        {"id": "007", "prompt": "b", "url": "=1", "score": float("nan")},
    ]
    source = saved(*rows)
    assert fields_in(source) == [{"prompt": "a", "max_tokens": 3}, {"prompt": "b"}]
    assert fields_in(source, chat=True)[0] == {"messages": CHAT, "max_tokens": 3}
    lines = map(json.loads, convert(source, "out.jsonl").read_text().splitlines())
    assert [line["input"] for line in lines] == [rows[0], rows[1] | {"score": None}]
    with convert(source, "out.csv").open() as file:
        assert [row[:7] for row in csv.reader(file)] == [
            ["id", "prompt", "label", "max_tokens", "url", "score", "output"],
            [str(2**70), "a", '{"k":[1]}', "3", "", "", "ok"],
            ["007", "b", "", "", "'=1", "", "ok"],
        ]


def test_a_key_that_only_later_rows_have_is_kept_too(saved):
    source = saved({"custom_id": "a", "prompt": "a"}, {"prompt": "b", "note": "n"})
    header, first, second = convert(source, "out.csv").read_text().splitlines()
    assert header.startswith('"custom_id","note","output"')
    assert (first[:11], second[:11]) == ('"a","","ok"', '"","n","ok"')


def test_with_a_column_or_a_template_every_key_is_data(saved):
    source = saved({"Instruction": "Add", "input": 1.0, "model": 7, "chat": CHAT}, {"input": 2})
    first, second = fields_in(source, template="{instruction} {input}")
    assert (first, second) == ({"prompt": "Add 1"}, "has no key 'instruction', only 'input'")
    system = {"role": "system", "content": "s"}
    assert fields_in(source, column="chat", system="s")[0] == {"messages": [system, *CHAT]}


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ({"text": "a"}, "has no prompt, messages or input, but 'text': name the prompt's key"),
        ({"url": "u", "body": "text"}, "has no prompt"),
        ({"instruction": "a", "input": "b"}, "input: give --embed"),
        ({"prompt": "a", "temprature": 0}, "temprature: unknown field, which looks like temp"),
        ({"prompt": "a", "maxTokens": 1}, "maxTokens: unknown field, which looks like max_tokens"),
        ({"prompt": "a", "max_new_tokens": 1}, "max_new_tokens: unknown field"),
        ({"prompt": "a", "system": "s"}, "system: unknown field"),
        ({"prompt": "a", "id": 1, "priority": "high"}, "every key is only kept"),
        ({"messages": [{"role": "user", "content": None}]}, "messages.0.content: is null"),
    ],
)
def test_a_row_whose_meaning_is_in_doubt_is_bad(saved, row, problem):
    assert problem in problems_in(saved(row))[1]


def test_the_deepest_value_that_is_accepted_is_also_kept(saved):
    def nested(depth):
        return saved({"prompt": "a"}, {"prompt": "b", "v": json.loads("[" * depth + "]" * depth)})

    deepest = max(depth for depth in range(190, 210) if prompts_in(nested(depth))[1] == "b")
    assert "[" * deepest in convert(nested(deepest), "out.jsonl").read_text()
    assert "recursion limit" in problems_in(nested(deepest + 1))[2]


def test_the_usual_keys_of_a_data_set_are_not_taken_for_settings(saved):
    keys = ["output", "answer", "response", "prompt_id", "prompt_tokens", "message_id", "topic"]
    assert prompts_in(saved({"prompt": "a"} | dict.fromkeys(keys, 1))) == ["a"]


def test_json_from_pandas(tmp_path):
    frame, source = pd.DataFrame({"prompt": ["é/", "b"], "seed": [1, None]}), tmp_path / "in.json"
    for how in ({}, {"indent": 2}, {"lines": True}):
        frame.to_json(source, orient="records", **how)
        assert (prompts_in(source), check_file(source)) == (["é/", "b"], 2)
    frame.to_json(source)
    with pytest.raises(BadFile, match='orient="records"'):
        check_file(source)


def test_an_arrays_bad_rows_are_reported_by_line_or_else_by_number(saved):
    rows = [{"prompt": "a"}, {"prompt": ""}, 3]
    assert list(problems_in(saved(raw=json.dumps(rows, indent=1)))) == [5, 8]
    assert list(problems_in(saved(raw=json.dumps(rows)))) == [2, 3]


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        ('[\n{"prompt": "a"},\n{"prompt": a}]', "line 3: broken JSON"),
        ('[\n{"prompt": "a"},\n{"prompt": "a', "line 3: broken JSON"),
        ('[\n{"prompt": "a"},\n', "ends on line 3, before its array's ]"),
        ('[{"a":' + "[" * 100_000, "nested too deeply"),
        ("[ ]", "has no rows"),
    ],
    ids=range(5),
)
def test_a_broken_array_is_refused(saved, raw, message):
    with pytest.raises(BadFile, match=message):
        check_file(saved(raw=raw))


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=60, deadline=None)
@given(
    st.lists(st.fixed_dictionaries({"v": VALUES})), st.sampled_from([None, 1]), st.integers(2, 9)
)
def test_an_array_reads_the_same_wherever_its_pieces_end(tmp_path_factory, rows, indent, size):
    source = tmp_path_factory.getbasetemp() / "any.json"
    source.write_text(json.dumps(rows, indent=indent))
    with pytest.MonkeyPatch.context() as patch:
        for module in (text, json_values):
            patch.setattr(module, "PIECE", size)
        found = json_values.texts_in(source, text.read_pieces(source, "utf-8"))
        assert [json.loads(row) for _, row in found] == rows
