import pickle

import pytest
from pydantic import BaseModel, ValidationError

from harness.images import about
from tokenq_schemas import limits
from tokenq_schemas.errors import QueueFull, describe
from tokenq_schemas.requests import parse_request, stored_json

USER = [{"role": "user", "content": "Hi"}]


def nested(depth):
    value = {}
    for _ in range(depth):
        value = {"a": value}
    return value


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        *[({"prompt": prompt}, "prompt") for prompt in ("", [""], [], [[]], [-1], "\ud800", 5)],
        ({}, "prompt"),
        ({"prompt": "a", "messages": USER}, "messages"),
        ({"prompt": "a", "max_tokens": 10.5}, "max_tokens"),
        ({"prompt": "a", "max_tokens": "5"}, "max_tokens"),
        ({"prompt": "a", "max_tokens": True}, "max_tokens"),
        ({"prompt": "a", "max_token": 5}, "max_token: unknown field"),
        ({"prompt": "a", "seed": 2**64}, "seed"),
        ({"prompt": "a", "temperature": float("nan")}, "temperature"),
        ({"prompt": "a", "priority": 1.5}, "priority"),
        ({"prompt": "a", "job_id": "a b"}, "job_id"),
        ({"prompt": "a", "job_id": "a\n"}, "job_id"),
        ({"prompt": "a", "outputs": ["all"]}, "outputs"),
        ({"prompt": "a", "logit_bias": dict.fromkeys(range(1025), 1)}, "logit_bias"),
        ({"prompt": "a", "metadata": nested(5000)}, "metadata"),
        ({"prompt": "a", "metadata": {"a": float("inf")}}, "metadata"),
        ({"prompt": "a", "metadata": {"a": "x" * limits.MAX_METADATA_BYTES}}, "metadata"),
        ({"prompt": "a", "structured_outputs": {"json": nested(60)}}, "structured_outputs"),
        ({"prompt": ["a"] * 600, "n": 2}, "prompt times n"),
        ({"input": ["a"] * 2049}, "input"),
        ({"prompt": "a", "n": 2, "count_only": True}, "count_only"),
        ({"prompt": "a", "n": 3, "best_of": 2}, "best_of"),
        ({"prompt": "a", "tool_choice": "auto"}, "tool_choice"),
        ({"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]}, "no audio"),
        ({"messages": about("/a.png")}, "messages.0.content.0.image_url.url: must hold the image"),
        ({"messages": about("data:image/png,%89PNG")}, "base64"),
        ({"messages": about(*["AAAA"] * 257)}, "257 images; the limit is 256"),
        ({"messages": about(*["A" * 2**20] * 43)}, f"the limit is {limits.MAX_IMAGE_BYTES}"),
        ({"query": "a", "documents": ["b"]}, "kind: Field required"),
        ({"messages": USER, "documents": ["b"]}, "documents: unknown field"),
        ({"kind": ["rerank"]}, "kind: Input should be 'generate', 'embed' or 'rerank'"),
        ({"kind": "embed", "prompt": "a"}, "input: Field required"),
        ({"kind": "rerank", "instruction": "a" * 2**14}, "instruction: is 16386 bytes"),
        ({"kind": "rerank", "query": "a", "documents": []}, "documents"),
        ({"kind": "rerank", "query": "a", "documents": ["b", 1]}, "documents.1"),
        ({"kind": "rerank", "query": "a", "documents": ["b"] * 2049}, "at most 2048"),
    ],
)
def test_a_bad_request_is_refused_by_name(fields, named):
    with pytest.raises(ValidationError) as caught:
        parse_request(fields)
    assert named in describe(caught.value)
    assert "\n" not in describe(caught.value)


@pytest.mark.parametrize(("kind", "name"), [("generate", "prompt"), ("embed", "input")])
def test_a_kind_that_is_implied_leaves_the_stored_form_as_it_was(kind, name):
    given, implied = parse_request({"kind": kind, name: "a"}), parse_request({name: "a"})
    assert (given.kind, implied.kind) == (kind, kind)
    assert stored_json(given) == stored_json(implied) == b'{"%b":"a"}' % name.encode()


def test_errors_do_not_quote_the_prompt():
    with pytest.raises(ValidationError) as caught:
        parse_request({"prompt": ["MARKER", 1]})
    assert "MARKER" not in str(caught.value) + describe(caught.value)


def test_a_pydantic_class_becomes_its_schema():
    class Answer(BaseModel):
        yes: bool

    request = parse_request({"prompt": "a", "response_format": Answer})
    assert request.response_format["json_schema"]["schema"] == Answer.model_json_schema()


def test_errors_survive_pickling_between_processes():
    error = pickle.loads(pickle.dumps(QueueFull("full", 3)))
    assert (str(error), error.retry_after) == ("full", 3)
