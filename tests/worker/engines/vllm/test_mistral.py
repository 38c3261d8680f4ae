"""Mistral's tokenizer, template, grammars and parser on a running engine, with random weights."""

import json

import jsonschema
import pytest

from harness.models import CHAT_MODEL, TINY_FLAGS
from harness.stack import Stack
from tests.support.families import write_tekken

pytestmark = pytest.mark.engine
ASK = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 200, "seed": 1}
SCHEMA = {
    "type": "object",
    "properties": {"n": {"type": "integer", "multipleOf": 7, "minimum": 1, "maximum": 99}},
    "required": ["n"],
}
TOOL = {"type": "function", "function": {"name": "f", "parameters": SCHEMA, "strict": True}}


@pytest.fixture(scope="module")
def client(redis_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mistral")
    overrides = json.loads(TINY_FLAGS[-1]) | {"vocab_size": write_tekken(13, folder)}
    with Stack(redis_server.url, folder) as stack:
        stack.real_worker(
            CHAT_MODEL,
            *(*TINY_FLAGS[:-1], json.dumps(overrides), "--tokenizer", str(folder)),
            *(
                "--tokenizer-mode=mistral",
                "--enable-auto-tool-choice",
                "--tool-call-parser=mistral",
            ),
        )
        yield stack.client


@pytest.mark.parametrize("fields", [{}, {"tools": [TOOL]}, {"reasoning_effort": "max"}])
def test_a_chat(client, fields):
    assert client.submit(ASK | fields | {"max_tokens": 8}).result(120).text


@pytest.mark.parametrize(("stream", "strict"), [(True, True), (False, True), (True, False)])
def test_a_forced_call_ends_by_itself(client, stream, strict):
    tool = TOOL | {"function": TOOL["function"] | {"strict": strict}}
    fields = {"tools": [tool], "tool_choice": tool, "parallel_tool_calls": False, "stream": stream}
    fields["logit_bias"] = {9: 50}  # [TOOL_CALLS], or it would think first
    (choice,) = client.submit(ASK | fields).result(120).choices
    (call,) = choice.tool_calls
    assert (call.function.name, choice.finish_reason) == ("f", "stop")
    jsonschema.validate(json.loads(call.function.arguments), SCHEMA)


@pytest.mark.parametrize("fields", [ASK, {"prompt": "Hi"}], ids=["chat", "completion"])
def test_structured_output(client, fields):
    job = client.submit(fields | {"structured_outputs": {"json": SCHEMA}})
    jsonschema.validate(json.loads(job.result(120).text), SCHEMA)
