import base64
import csv
import json
import struct

import pytest
from openai.types import Completion, CreateEmbeddingResponse
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from tokenq import UnknownModel
from tokenq.batch import BadFile, Batch, check_file
from tokenq.batch.formats.delimited import as_text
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


def test_rows_for_azure_and_another_model_run_once_the_model_is_overridden(desk):
    row = openai_row("a", "", model="gpt-4o", messages=CHAT) | {"url": "/chat/completions"}
    with pytest.raises(UnknownModel, match="--override-model"):
        desk.batch.run(source := desk.write("in.jsonl", [row]), model="scripted")
    desk.batch.run(source, model="scripted", override_model=True)
    assert desk.lines()[0]["response"]["body"]["model"] == "scripted"


def test_responses_rows_get_responses(desk):
    row = openai_row("a", "responses", input="hello", metadata={"k": "v"}, top_logprobs=1)
    desk.batch.run(desk.write("in.jsonl", [row]), max_tokens=3)
    response = Response.model_validate(desk.lines()[0]["response"]["body"])
    assert (response.output_text, response.metadata) == (expected_text("hello", 3), {"k": "v"})
    assert len(response.output[0].content[0].logprobs) == 3


def test_responses_rows_on_real_vllm(real_stack, desk_on):
    city = {"type": "object", "properties": {"city": {"enum": ["Paris"]}}, "required": ["city"]}
    city["additionalProperties"] = False
    tools = [{"type": "function", "name": "weather", "parameters": city}]
    ask, desk = {"role": "user", "content": "What is the capital of France?"}, desk_on(real_stack)
    call = {"type": "function_call", "call_id": "c", "name": "weather", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "c", "output": "Rain"}
    bodies = [
        {"input": ask["content"], "instructions": "Answer briefly."},
        {"input": [ask], "text": {"format": {"type": "json_schema", "name": "n", "schema": city}}},
        {"input": [ask], "tools": tools, "tool_choice": {"type": "function", "name": "weather"}},
        {"input": [ask, call, output], "tools": tools, "tool_choice": "none"},
    ]
    rows = [openai_row(str(at), "responses", **body) for at, body in enumerate(bodies)]
    desk.batch.run(desk.write("in.jsonl", rows), temperature=0, max_tokens=40)
    plain, shaped, calling, after = (
        Response.model_validate(line["response"]["body"]) for line in desk.lines()
    )
    assert "Paris" in plain.output_text
    assert json.loads(shaped.output_text) == {"city": "Paris"}
    [item] = calling.output
    assert (item.name, json.loads(item.arguments)) == ("weather", {"city": "Paris"})
    assert after.usage.input_tokens > calling.usage.input_tokens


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
