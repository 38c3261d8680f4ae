import datetime
import decimal
import enum
import re
import uuid
from typing import Annotated, Literal

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, HttpUrl, TypeAdapter

from tokenq_worker.engines.fake.examples import NoExample, example_of, matching


class Tree(BaseModel):
    children: list["Tree"]
    parent: "Tree | None"


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Order(BaseModel):
    id: uuid.UUID
    at: datetime.datetime
    page: HttpUrl
    price: decimal.Decimal
    size: enum.Enum("Size", {"s": "s", "m": "m"})
    code: Annotated[str, Field(pattern=r"^[A-Z]{2}-\d+$", max_length=30)]
    chance: Annotated[float, Field(gt=0, lt=1)]
    tags: Annotated[set[str], Field(min_length=3)]
    place: tuple[float, bool]
    counts: dict[str, int]
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    note: str | None = None


@pytest.mark.parametrize("kind", [Tree, Order, list[Order], int, None])
def test_pydantic_takes_the_example_of_its_schema(kind):
    adapter = TypeAdapter(kind)
    example = example_of(schema := adapter.json_schema())
    adapter.validate_python(example)
    assert example == example_of(schema)


def bounded(kind, least, most, low):
    spans = st.tuples(st.integers(low, 5), st.integers(2, 9))
    return spans.map(lambda span: {"type": kind, least: span[0], most: sum(span)})


LEAVES = st.one_of(
    bounded("integer", "exclusiveMinimum", "exclusiveMaximum", -20),
    bounded("number", "minimum", "maximum", -20).map(lambda one: one | {"multipleOf": 0.25}),
    bounded("string", "minLength", "maxLength", 0),
    st.sampled_from([{}, {"type": ["null", "boolean"]}, {"enum": [1, "a"]}, {"const": None}]),
)


def containers(inner):
    return st.one_of(
        st.builds(lambda items, n: {"items": items, "minItems": n}, inner, st.integers(0, 2)),
        st.dictionaries(st.text(max_size=2), inner, max_size=3).map(
            lambda fields: {"type": "object", "properties": fields, "required": list(fields)}
        ),
        st.lists(inner, min_size=1, max_size=2).map(lambda options: {"anyOf": options}),
        inner.map(lambda one: {"allOf": [one]}),
    )


@given(st.recursive(LEAVES, containers, max_leaves=8))
def test_an_example_fits_its_schema(schema):
    jsonschema.validate(example_of(schema), schema)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "integer", "minimum": 2, "maximum": 1},
        {"type": "array", "minItems": 10**9},
        {"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]},
    ],
)
def test_a_schema_with_no_example_in_reach_is_given_up(schema):
    with pytest.raises(NoExample):
        example_of(schema)


def test_a_regex():
    pattern = r"(yes|no), \w+@[a-z]{2,5}\.com"
    assert re.fullmatch(pattern, matching(pattern))
    with pytest.raises(NoExample):
        matching(r"\p{Greek}")


@pytest.mark.filterwarnings("ignore:Possible nested set")
@pytest.mark.parametrize("pattern", ["[[:alpha:]]{3}", "(?=a)a"])
def test_a_regex_that_python_reads_differently_gets_no_wrong_answer(pattern):
    with pytest.raises(NoExample, match="regex"):
        matching(pattern)
