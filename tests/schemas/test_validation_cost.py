"""However much is wrong with a request, refusing it costs little."""

import json
import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ValidationError

from tokenq.gateway.document import BODIES
from tokenq_schemas import limits
from tokenq_schemas.errors import InvalidRequest, describe
from tokenq_schemas.fields import _cut_unknown
from tokenq_schemas.openai.requests import ChatBody
from tokenq_schemas.parsing import check_items, parse_json
from tokenq_schemas.requests import REQUESTS, EmbeddingRequest, GenerationRequest, parse_request

MANY = 20_000
EMPTY, UNKNOWN = [{}] * MANY, {f"k{number}": 0 for number in range(MANY)}
USER = {"role": "user", "content": "Hi"}
CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": ""}}
FLOODS = [
    ("k0: unknown field", UNKNOWN),
    ("messages.0.role", {"messages": EMPTY}),
    ("messages.0.content.0", {"messages": [USER | {"content": [0] * MANY}]}),
    ("messages.0.tool_calls.0.id", {"messages": [USER | {"tool_calls": EMPTY}]}),
    ("tools.0.type", {"tools": EMPTY}),
    ("tool_choice", {"tool_choice": UNKNOWN}),
    ("stop", {"stop": EMPTY}),
    ("logit_bias", {"logit_bias": UNKNOWN}),
    ("metadata", {"metadata": dict.fromkeys(range(MANY))}),
    ("response_format.k0", {"response_format": {"type": "text"} | UNKNOWN}),
    ("structured_outputs.choice.0", {"structured_outputs": {"choice": EMPTY}}),
]


def as_openai(body):
    options, fields = ChatBody.read(body)
    return options.request(fields)


@pytest.mark.parametrize("validate", [parse_request, as_openai])
@pytest.mark.parametrize(("named", "fields"), FLOODS, ids=[named for named, _ in FLOODS])
def test_a_flood_of_mistakes_gives_a_few_errors_and_names_the_first(validate, named, fields):
    with pytest.raises(ValidationError) as caught:
        validate({"messages": [USER]} | fields)
    assert caught.value.error_count() < 10
    assert describe(caught.value).startswith(named)


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ("messages.0.k0: unknown field", UNKNOWN | USER),
        ("messages.0.tool_calls.0.k0", USER | {"tool_calls": [CALL | UNKNOWN]}),
    ],
)
def test_a_flood_of_keys_in_a_message_is_refused_natively_and_else_ignored(named, message):
    test_a_flood_of_mistakes_gives_a_few_errors_and_names_the_first(
        parse_request, named, {"messages": [message]}
    )
    assert "k0" not in as_openai({"messages": [message]}).model_dump_json()


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": [USER | {"content": ["a"] * 200_000}]},
        {"messages": [USER | {"content": [0] * 200_000}]},
        {"messages": [USER | {"content": [{}] * 200_000}]},
        {"messages": [USER | {"tool_calls": [{}] * 200_000}]},
        {"messages": [USER | {"tool_calls": [{"function": 0}] * 100_000}]},
        {"messages": [USER], "tools": [{"function": 0}] * 100_000},
        {"messages": [{"role": 0}] * 100_000},
    ],
)
def test_tidying_a_flood_takes_memory_near_its_size(fields):
    as_openai({"messages": [USER]})
    size = len(json.dumps(fields))
    tracemalloc.start()
    try:
        with suppress(ValidationError):
            as_openai(fields)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 3 * size


def test_a_request_with_every_field_loses_none():
    fields = {name: field.default for name, field in GenerationRequest.model_fields.items()}
    assert parse_request(fields | {"prompt": "a"}).model_fields_set == fields.keys()
    with pytest.raises(ValidationError, match="typo"):
        parse_request(fields | {"prompt": "a", "typo": 1})


def unbounded(schema, path="", cut=False):
    """The places in a core schema that would report any number of errors."""
    if isinstance(schema, list | tuple):
        for item in schema:
            yield from unbounded(item, path)
    elif isinstance(schema, dict):
        kind = schema.get("type")
        if kind in ("list", "tuple", "set", "frozenset", "dict") and not schema.get("fail_fast"):
            yield path
        has_config = kind in ("model", "typed-dict")
        ignores = has_config and schema["config"].get("extra_fields_behavior") == "ignore"
        if kind in ("typed-dict", "model-fields", "dataclass-args") and not (cut or ignores):
            yield path
        function = schema["function"]["function"] if kind == "function-before" else None
        cut = ignores or getattr(function, "__func__", None) is _cut_unknown
        for key, inner in schema.items():
            if key not in ("metadata", "serialization", "config") or kind is None:
                yield from unbounded(inner, f"{path}.{key}", cut)


@pytest.mark.parametrize("model", [*REQUESTS.values(), *BODIES])
def test_no_list_mapping_or_set_of_fields_is_forgotten(model):
    model.model_rebuild()
    assert list(unbounded(model.__pydantic_core_schema__)) == [], "see tokenq_schemas.fields"


def test_the_search_finds_what_is_forgotten():
    class Plain(BaseModel, extra="forbid"):
        name: str

    class Careless(EmbeddingRequest):
        names: list[str]
        counts: dict[str, int]
        inner: Plain

    Careless.model_rebuild()
    assert len(list(unbounded(Careless.__pydantic_core_schema__))) == 3


@pytest.mark.parametrize("item", ["{}", "[]", '"ab"', '{"a":0}', "[[[[0]]]]", r'"\\"'])
def test_too_many_items_are_refused_before_they_are_built(item):
    raw = f"[{f'{item},' * (limits.MAX_REQUEST_BYTES // (len(item) + 1) - 2)}0]".encode()
    tracemalloc.start()
    try:
        with pytest.raises(InvalidRequest, match=str(limits.MAX_JSON_ITEMS)):
            parse_json(raw)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 3 * len(raw)


@pytest.mark.parametrize("number", [b"0,", b"1.2345678901,", b"9" * 4000 + b","], ids=len)
def test_the_room_for_images_is_no_room_for_numbers(number):
    numbers = number * (limits.MAX_REQUEST_BYTES // len(number) + 1)
    with pytest.raises(InvalidRequest, match="apart from its images"):
        parse_json(b'["\\"",%b"a"]' % numbers)
    assert parse_json(b'["\\"%b\\\\",0]' % numbers) == [f'"{numbers.decode()}\\', 0]


def items_in(value):
    if isinstance(value, dict):
        return 1 + len(value) + sum(map(items_in, value.values()))
    return 1 + sum(map(items_in, value)) if isinstance(value, list) else isinstance(value, str)


TEXT = st.text('"\\[{é\n')


@given(st.recursive(TEXT | st.integers(), lambda x: st.lists(x) | st.dictionaries(TEXT, x)))
def test_items_are_counted_exactly_whatever_the_strings_hold(value):
    raw = json.dumps([value]).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "MAX_JSON_ITEMS", items_in([value]))
        check_items(raw)
        patch.setattr(limits, "MAX_JSON_ITEMS", items_in([value]) - 1)
        with pytest.raises(InvalidRequest):
            check_items(raw)


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt": list(range(1_000_000))},
        {"prompt": '{"a": []}\\' * 500_000},
        {
            "messages": [
                {"role": "assistant", "content": None, "tool_calls": [CALL]},
                {"role": "tool", "tool_call_id": "a", "content": "{}"},
            ]
            * (limits.MAX_MESSAGES // 2)
        },
    ],
)
def test_the_largest_real_requests_pass(fields):
    request = parse_request(parse_json(json.dumps(fields).encode()))
    assert request.model_dump(exclude_defaults=True) == fields
