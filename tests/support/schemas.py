"""JSON schemas for tests of constrained output: generated ones, and ordinary pydantic models."""

import datetime
import decimal
import enum
import pathlib
from typing import Annotated, Literal

import pydantic
from hypothesis import strategies as st
from pydantic import BaseModel, Field


def _keywords(kind, required=None, **optional):
    return st.fixed_dictionaries({"type": st.just(kind), **(required or {})}, optional=optional)


def _bounded(kind, factors):
    bounds = {"minimum": st.integers(-30, 0), "maximum": st.integers(14, 99)}
    return _keywords(kind, bounds, multipleOf=st.sampled_from(factors), exclusiveMinimum=st.just(1))


_LEAVES = st.one_of(
    _keywords("boolean"),
    _bounded("integer", [2, 7]),
    _bounded("number", [0.25, 7]).filter(lambda schema: "multipleOf" in schema),
    _keywords(
        "string",
        {"maxLength": st.integers(3, 6)},
        minLength=st.integers(0, 3),
        pattern=st.sampled_from([r"^\d+$", "^(elephant|fox)$", "^[a-c]", "é$", r"^(?!a)\w+$"]),
    ),
    _keywords("string", {"format": st.sampled_from(["ipv4", "uuid"])}),
    st.lists(st.sampled_from([None, 1, "a", 'say "🦊"', [True]]), min_size=1).map(
        lambda values: {"enum": list({str(value): value for value in values}.values())}
    ),
    st.just({"type": "integer", "minimum": 0, "maximum": 3, "not": {"const": 0}}),
)


def _object(properties):
    return {"type": "object", "properties": properties, "required": sorted(properties)[1:]}


def _objects(inner):
    return st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(_object)


def _nested(inner):
    return st.one_of(
        _objects(inner),
        _keywords(
            "array",
            {"items": inner, "maxItems": st.just(2)},
            minItems=st.integers(0, 2),
            uniqueItems=st.just(True),
        ),
        st.builds(
            lambda keyword, options: {keyword: options},
            st.sampled_from(["anyOf", "oneOf"]),
            st.lists(inner, min_size=2, max_size=2),
        ),
    )


SCHEMAS = _objects(st.recursive(_LEAVES, _nested, max_leaves=3))
"""Objects whose values all end by themselves. Some use keywords that no grammar can follow."""


def is_unsteered(schema):
    return any(mark in str(schema) for mark in ("uniqueItems", "oneOf", "'not'", "(?!"))


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    size: Size


class Tree(BaseModel):
    left: "Tree | None" = None


class Ordinary(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    price: decimal.Decimal
    home: pydantic.HttpUrl
    key: pydantic.UUID4
    address: pydantic.IPvAnyAddress
    stock: dict[Size, bool]
    tags: set[Size]
    pair: tuple[bool, Size]
    born: datetime.date
    folder: pathlib.Path
    secret: pydantic.SecretStr
    serial: int = Field(ge=-(2**63), le=2**64 - 1)
    tree: Tree
    note: str | None = Field(default=None, max_length=5)


ORDINARY_ANSWER = {
    "pet": {"kind": "dog", "size": "small"},
    "price": "1.50",
    "home": "https://example.com/a",
    "key": "0b7e4c1e-5a3f-4c7d-9a10-3f2b6c8d9e01",
    "address": "::1",
    "stock": {"large": True},
    "tags": ["small", "large"],
    "pair": [True, "small"],
    "born": "2020-02-29",
    "folder": "/a",
    "secret": "s",
    "serial": 2**64 - 1,
    "tree": {"left": {"left": None}},
}
