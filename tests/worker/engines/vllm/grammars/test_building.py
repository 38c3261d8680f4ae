"""Grammars, followed byte by byte with no model."""

import json
from functools import partial

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from llguidance import LLMatcher, LLTokenizer

from tests.support.schemas import ORDINARY_ANSWER, SCHEMAS, Ordinary, is_unsteered
from tokenq_schemas import limits
from tokenq_schemas.errors import InvalidRequest
from tokenq_worker.engines.vllm.grammars.building import LIMITS, Constraint, build
from tokenq_worker.engines.vllm.grammars.validation import check_answer

BYTES = LLTokenizer("byte")
compact = partial(json.dumps, separators=(",", ":"), ensure_ascii=False)


def grammar_of(schema):
    text = json.dumps(schema)
    return build(Constraint("field", "json", text, (("field", text),)))


def allows(grammar, text):
    matcher = LLMatcher(BYTES, grammar, log_level=0, limits=LIMITS)
    return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()


def write(grammar, chance):
    matcher, text = LLMatcher(BYTES, grammar, log_level=0, limits=LIMITS), b""
    while not matcher.is_accepting():
        allowed = [byte for byte, bias in enumerate(matcher.compute_logit_bias()[:255]) if bias]
        text += bytes([chance.choice(allowed)])
        assert matcher.consume_token(text[-1])
    return text.decode()


@settings(max_examples=300)
@given(SCHEMAS, st.randoms(use_true_random=True))
def test_whatever_a_grammar_allows_fits_the_schema_or_is_refused_by_keyword(schema, chance):
    answer = write(grammar_of(schema), chance)
    validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker())
    if validator.is_valid(json.loads(answer)):
        check_answer("field", json.dumps(schema), answer)
    else:
        with pytest.raises(InvalidRequest, match="breaks the schema at #/properties/"):
            check_answer("field", json.dumps(schema), answer)
        assert is_unsteered(schema)


@pytest.mark.parametrize(
    "wrong",
    [
        {"pet": {"kind": "dog", "lives": 1}},
        {"key": "0b7e4c1e-5a3f-1c7d-9a10-3f2b6c8d9e01"},
        {"address": "here"},
        {"stock": {"medium": True}},
        {"note": "too long"},
        {"unasked": 1},
    ],
)
def test_an_ordinary_model_is_steered_by_all_its_fields(wrong):
    schema = Ordinary.model_json_schema()
    grammar = grammar_of(schema)
    assert allows(grammar, compact(ORDINARY_ANSWER))
    check_answer("field", json.dumps(schema), compact(ORDINARY_ANSWER))
    assert not allows(grammar, compact(ORDINARY_ANSWER | wrong))


def nested(depth):
    return {"type": "array", "items": nested(depth - 1)} if depth else {"const": 1}


def strings(count):
    return {"properties": {f"p{n}": {"type": "string", "maxLength": n} for n in range(count)}}


OLDER_DECIMAL = {"type": "string", "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"}
PARENT = {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"]}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (OLDER_DECIMAL, "-1.5", "x"),
        ({"type": "string", "pattern": r"^\bcat\b$"}, "cat", "dog"),
        ({"type": "array", "maxItems": 2**31 - 1}, [1], 1),
        ({"type": "number", "maximum": 1e300, "minimum": 0}, 5.5, -1),
        ({"type": "string", "pattern": r"^(a)\1$"}, "aa", 1),
        ({"type": "string", "pattern": r"^[\w-\.]+@[^[\]]+$"}, "a-.b@c", "a@["),
        ({"$ref": "#/$defs/Page[Größe] 1", "$defs": {"Page[Größe] 1": PARENT}}, {"a": 1}, {}),
        ({"type": "string", "description": None, "required": True}, "a", 1),
        ({"type": "string", "format": "time", "pattern": r"^\d\d:\d\d$"}, "12:30", "12"),
        ({"anyOf": [{"anyOf": [{"not": {}}, {"type": "string"}]}, {"type": "null"}]}, "a", 5),
        (PARENT | {"properties": {"a": {"type": "object", "properties": {}}}}, {"a": {"b": 1}}, {}),
        (
            {"type": "object", "properties": {"v": {"allOf": [PARENT], "required": ["b"]}}},
            {"v": {"a": 1, "b": 2}},
            {"unasked": 1},
        ),
        ({"type": "integer", "multipleOf": 7}, -14, 8),
        ({"type": "integer", "multipleOf": 7, "minimum": -20, "maximum": -1}, -14, -8),
        ({"type": "number", "multipleOf": 0.1, "exclusiveMinimum": -0.4}, -0.3, -0.4),
        ({"type": "string"}, 'é\n"', "\x01"),
        ({"enum": ["\x01"]}, "\x01", "a"),
        ({"type": "integer", "multipleOf": 10**10}, 10**10, 0.5),
        ({"type": "array", "items": [{"const": 1}], "additionalItems": False}, [1], [2]),
        ({"type": "integer", "minimum": 1, "exclusiveMinimum": True}, 2, 1),
        ({"type": "object", "propertyNames": {"pattern": "^a"}}, {"ab": 1}, {"b": 1}),
        ({"allOf": [PARENT], "properties": {"b": {"const": 2}}}, {"a": 1, "b": 2}, {"b": 2}),
        (PARENT | {"required": ["a", "b"]}, {"a": 1, "b": 2}, {"a": 1}),
        (PARENT | {"x-guidance": {"key_separator": "="}}, {"a": 1}, {"a": 2}),
        (strings(1500), {"p1": "a", "p1499": "abc"}, {"p1": "ab"}),
        (nested(limits.MAX_DEPTH), [], 1),
    ],
    ids=lambda value: str(value)[:40],
)
def test_schemas_as_generators_write_them(schema, good, bad):
    grammar = grammar_of(schema)
    assert (allows(grammar, compact(good)), allows(grammar, compact(bad))) == (True, False)
    check_answer("field", json.dumps(schema), compact(good))


@pytest.mark.parametrize(
    ("inner", "message"),
    [
        ({"type": "text"}, "not valid at #/properties/v/type"),
        ({"pattern": "("}, "not valid at #/properties/v/pattern"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "#/properties/v/minimum: .*maximum"),
        ({"enum": []}, "#/properties/v/enum"),
        ({"$ref": "#/nowhere"}, "nowhere"),
        ({"$ref": "other.json"}, "other.json"),
    ],
)
def test_a_refusal_names_the_keyword_and_its_place(inner, message):
    with pytest.raises(InvalidRequest, match=f"^field: .*{message}"):
        grammar_of({"type": "object", "properties": {"v": inner}, "required": ["v"]})


def test_a_broken_keyword_is_named_inside_a_union_and_the_answer_is_not_quoted():
    schema = {"properties": {"v": {"anyOf": [{"type": "null"}, {"uniqueItems": True}]}}}
    with pytest.raises(InvalidRequest, match="#/properties/v/anyOf/1/uniqueItems") as refused:
        check_answer("field", json.dumps(schema), '{"v": ["secret", "secret"]}')
    assert "secret" not in str(refused.value)


@given(st.lists(st.text(st.characters(codec="utf-8"), min_size=1), min_size=1, max_size=3))
def test_choices_stay_text(choices):
    grammar = build(Constraint("field", "choice", json.dumps(choices), ()))
    assert all(allows(grammar, choice) for choice in choices)
    assert not allows(grammar, max(choices, key=len) + "x")


@pytest.mark.parametrize(
    ("regex", "good", "bad"),
    [(r"\d/\w", "1/a", "1/é"), ("^a\nb$", "a\nb", "ab"), ("a|/ b", "/ b", "a/ b"), ("^$", "", "a")],
)
def test_a_regex_stays_one_regex(regex, good, bad):
    grammar = build(Constraint("field", "regex", regex, ()))
    assert (allows(grammar, good), allows(grammar, bad)) == (True, False)
