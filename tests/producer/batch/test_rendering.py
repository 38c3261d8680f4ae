import base64
import csv
import struct

import pytest
from openai.types import Completion, CreateEmbeddingResponse
from openai.types.chat import ChatCompletion

from tokenq.batch import BadFile, Batch, check_file
from tokenq.batch.rendering import as_text
from tokenq_worker.engines.fake import expected_text, expected_vector

CHAT = [{"role": "user", "content": "hello"}]


def table(path, **dialect):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, **dialect))


def openai_row(custom_id, route, **body):
    return {"custom_id": custom_id, "method": "POST", "url": f"/v1/{route}", "body": body}


def test_jsonl_has_a_line_for_each_row_and_a_row_fails_alone(desk):
    rows = [
        {"custom_id": "long", "prompt": "a", "max_tokens": 100, "metadata": {"k": 1}},
        {"custom_id": 2, "prompt": "!fail:1"},
        {"messages": CHAT, "n": 2},
    ]
    status = desk.batch.run(desk.write("in.jsonl", rows))
    first, failed, chat = desk.lines()
    assert (status.state, status.succeeded, status.failed) == ("finished", 2, 1)
    assert status.completion_tokens == 132
    assert (first["custom_id"], first["metadata"], first["error"]) == ("long", {"k": 1}, None)
    assert first["text"] == expected_text("a", 100)
    assert (failed["custom_id"], failed["error"]["code"]) == (2, "engine_error")
    assert (chat["line"], chat["choices"][1]["text"]) == (3, expected_text("hello", index=1))
    assert not desk.jobs_in_redis()


def test_csv_keeps_the_columns(desk):
    out = desk.folder / "out.csv"
    source = desk.write("in.csv", 'output;prompt\n-007;"a\nb"\n+1 555;!invalid\n')
    Batch(out, desk.stack.client).run(source)
    header, good, bad = table(out)
    assert header[:4] == ["output", "prompt", "output_2", "finish_reason"]
    assert good == ["-007", "a\nb", expected_text("a\nb"), "length", "1", "16", ""]
    assert bad[:3] == ["+1 555", "!invalid", ""]
    assert bad[-1].startswith("invalid_request: ")

    Batch(out, desk.stack.client).run(source, spreadsheet=True, overwrite=True)
    assert out.read_bytes().startswith('\ufeff"output";'.encode())
    assert table(out, delimiter=";")[1:] == [good, bad]


def test_model_text_in_csv_is_never_a_formula(desk):
    out = desk.folder / "out.csv"
    Batch(out, desk.stack.client).run(desk.write("in.txt", "=1+1"), echo=True, max_tokens=0)
    assert table(out)[1][:2] == ["'=1+1", "'=1+1"]
    for formula in ("=A1", " =A1", "\n@SUM(A1)", "+A1", "-2+3", "\tA1", "\r", "\uff1dA1"):
        assert as_text(formula) == f"'{formula}"
    for text in ("", "a=1", "-5", " +1.5"):
        assert as_text(text) == text


def test_openai_rows_get_openai_answers(desk):
    rows = [
        openai_row("a", "chat/completions", messages=CHAT, max_completion_tokens=3, stream=True),
        openai_row("b", "completions", model="scripted", prompt="p", logprobs=1),
        openai_row("c", "completions", prompt="!invalid"),
    ]
    desk.batch.run(desk.write("in.jsonl", rows), max_tokens=20)
    a, b, c = desk.lines()
    assert [line["custom_id"] for line in (a, b, c)] == ["a", "b", "c"]
    assert (a["response"]["status_code"], a["error"]) == (200, None)
    chat = ChatCompletion.model_validate(a["response"]["body"])
    assert chat.choices[0].message.content == expected_text("hello", 3)
    [choice] = Completion.model_validate(b["response"]["body"]).choices
    assert (choice.text, len(choice.logprobs.tokens)) == (expected_text("p", 20), 20)
    assert (c["response"], c["error"]["code"]) == (None, "invalid_request")


def test_bad_openai_rows_are_reported_by_line(idle):
    good = openai_row("a", "completions", prompt="p")
    rows = [
        good,
        openai_row("b", "moderations", input="p"),
        openai_row("c", "chat/completions", prompt="p"),
        openai_row("d", "completions", prompt="p", messages=CHAT),
        openai_row("e", "completions", prompt="p", temperature="hot"),
        good | {"custom_id": None},
        good | {"custom_id": "f", "method": "GET"},
        {"custom_id": "g", "prompt": "p"},
    ]
    with pytest.raises(BadFile) as refusal:
        check_file(idle.write("in.jsonl", rows))
    blamed = [problem.message.split(":")[0] for problem in refusal.value.problems]
    assert blamed == ["url", "messages", "messages", "temperature", "custom_id", "method", "url"]


@pytest.mark.slow
def test_embeddings(stack, desk_on):
    stack.worker("--embed")
    desk = desk_on(stack)
    rows = [
        openai_row("a", "embeddings", input=["x", "y"]),
        openai_row("b", "embeddings", input="x", encoding_format="base64"),
    ]
    desk.batch.run(desk.write("in.jsonl", rows), max_tokens=5)
    plain, packed = (line["response"]["body"] for line in desk.lines())
    assert CreateEmbeddingResponse.model_validate(plain).data[1].embedding == expected_vector("y")
    raw = base64.b64decode(packed["data"][0]["embedding"])
    assert list(struct.unpack("<8f", raw)) == expected_vector("x")

    desk.batch.run(desk.write("in.txt", "x"), embed=True, overwrite=True)
    assert desk.lines()[0]["choices"][0]["embedding"] == expected_vector("x")
