"""On the real engine, a constrained answer fits its schema or the job says why not."""

import json
import uuid

import jsonschema
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.support.schemas import SCHEMAS, Ordinary, is_unsteered
from tokenq import JobFailed

ASK = [{"role": "user", "content": "Fill in the JSON."}]
WAYS = ["response_format", "structured_outputs", "named tool", "required tool"]


def constrained(way, schema, **fields):
    function = {"name": "f", "parameters": schema, "strict": True}
    tools = {"tools": [{"type": "function", "function": function}], "parallel_tool_calls": False}
    return {"messages": ASK, "max_tokens": 400, **fields} | {
        "response_format": {
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "a", "schema": schema},
            }
        },
        "structured_outputs": {"structured_outputs": {"json": schema}},
        "named tool": tools | {"tool_choice": {"type": "function", "function": {"name": "f"}}},
        "required tool": tools | {"tool_choice": "required"},
    }[way]


def answer(result):
    (choice,) = result.choices
    return json.loads(choice.tool_calls[0].function.arguments if choice.tool_calls else choice.text)


def field(schema):
    return {"type": "object", "properties": {"v": schema}, "required": ["v"]}


def test_generated_schemas(real_client):
    requests = []

    @settings(max_examples=120, phases=[Phase.generate])
    @given(SCHEMAS, st.sampled_from(WAYS))
    def collect(schema, way):
        fields = {"temperature": 1, "seed": len(requests), "stream": len(requests) % 3 > 0}
        requests.append((schema, constrained(way, schema, **fields | {"max_tokens": 150})))

    collect()
    jobs = real_client.submit_many(request for _, request in requests)
    fitted = 0
    for (schema, _), result in zip(requests, real_client.results(jobs, 200), strict=True):
        if result.error:
            assert is_unsteered(schema), (schema, result.error)
            assert "breaks the schema at #/properties/" in result.error.message
        elif result.choices[0].finish_reason != "length":
            jsonschema.validate(answer(result), schema, format_checker=jsonschema.FormatChecker())
            fitted += 1
    assert fitted > 0.7 * len(requests)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "integer", "multipleOf": 7, "minimum": 1, "maximum": 999},
        {"type": "string", "pattern": "^(elephant|ox)$", "maxLength": 3},
        {"type": "string", "format": "uri", "minLength": 1, "maxLength": 20},
        {"type": "array", "items": {"type": "boolean"}, "uniqueItems": True, "maxItems": 1},
        {"enum": [1, 2], "minimum": 0, "maximum": 2**64 - 1},
    ],
    ids=["multipleOf", "pattern and length", "uri", "uniqueItems", "huge maximum"],
)
def test_keywords_that_are_easily_dropped(real_client, schema):
    jobs = real_client.submit_many(constrained(way, field(schema), temperature=0) for way in WAYS)
    for job in jobs:
        jsonschema.validate(answer(job.result(120)), field(schema))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("keyword", "schema"),
    [
        ("uniqueItems", {"items": {"const": 1}, "minItems": 2, "maxItems": 2, "uniqueItems": True}),
        ("pattern", {"pattern": "^(?!red)red$"}),
    ],
)
def test_an_answer_that_breaks_its_schema_fails_its_job(real_client, way, keyword, schema):
    schema = field({"type": "string" if keyword == "pattern" else "array"} | schema)
    with pytest.raises(JobFailed, match=f"#/properties/v/{keyword}") as failed:
        real_client.submit(constrained(way, schema)).result(120)
    assert failed.value.result.error.code == "invalid_request"
    assert str(failed.value).count("tools.0.function.parameters") == ("tool" in way)


def test_an_answer_that_a_stop_string_cuts_short_fails_its_job(real_client):
    request = constrained("response_format", field({"const": 1}), stop="}")
    with pytest.raises(JobFailed, match="ended before it was valid JSON"):
        real_client.submit(request).result(120)


def test_an_ordinary_pydantic_model(real_client):
    # Left to itself, this model never ends a number, a string or the scheme of a URL.
    ends = dict.fromkeys([18, 28, 42, 77, 109, 1002, 14460], 25)
    job = real_client.submit(
        messages=ASK, response_format=Ordinary, temperature=0, logit_bias=ends, max_tokens=300
    )
    whole = answer(job.result(120))
    jsonschema.validate(whole, Ordinary.model_json_schema())
    assert uuid.UUID(whole["key"]).version == 4


def test_special_tokens_do_not_count_as_text(real_client):
    constraint = {"structured_outputs": {"regex": ".{12}"}, "logit_bias": {1: 100, 2: 90}}
    assert len(real_client.submit(prompt="Hi", temperature=0, **constraint).result(120).text) == 12


@pytest.mark.parametrize("way", WAYS[2:])
def test_a_forced_call_is_held_to_a_schema_that_is_not_strict_if_it_compiles(real_client, way):
    def loose(schema, **fields):
        request = constrained(way, schema, temperature=0, **fields)
        del request["tools"][0]["function"]["strict"]
        return answer(real_client.submit(request).result(120))

    exact = field({"const": "zebra"}) | {"additionalProperties": False}
    assert loose(exact) == loose(exact | {"type": "string"}) == {"v": "zebra"}
    assert loose(field({"$ref": "other.json"}), logit_bias={109: 100}) == {}  # 109 is "}"
