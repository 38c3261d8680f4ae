"""Constrained types that requests are made of.

Left alone, pydantic reports every bad item and unknown key, at about a kilobyte each. So in a
request each list is `Items`, each mapping has `FAIL_FAST`, and each set of fields is a
`StrictModel` or a `strict_dict`.
"""

import math
from collections.abc import Collection
from itertools import islice
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    GetPydanticSchema,
    model_validator,
    with_config,
)
from pydantic_core import to_json

from tokenq_schemas import limits

T = TypeVar("T")

STRICT = ConfigDict(
    strict=True,
    extra="forbid",
    allow_inf_nan=False,
    hide_input_in_errors=True,  # errors get logged, and prompts must not be
    use_attribute_docstrings=True,
    defer_build=True,
)

NAME_PATTERN = r"^[A-Za-z0-9_][A-Za-z0-9_.:-]{0,199}$"

# pydantic's own FailFast applies to a dict only from 2.14 on.
FAIL_FAST = GetPydanticSchema(lambda source, handler: {**handler(source), "fail_fast": True})

_FEW_KEYS, _MANY_KEYS = 5, 32
_ALWAYS_JSON = frozenset({int, bool, type(None)})


def _cut_unknown(cls: Any, value: object) -> object:
    """Of many keys, keeps the known ones and a few more, which are enough to have it refused."""
    if not isinstance(value, dict) or len(value) <= _MANY_KEYS:
        return value
    known = cls.model_fields if issubclass(cls, BaseModel) else cls.__annotations__
    unknown = islice((key for key in value if key not in known), _FEW_KEYS)
    return {key: value[key] for key in (*known, *unknown) if key in value}


class StrictModel(BaseModel):
    model_config = STRICT

    _few_unknown = model_validator(mode="before")(_cut_unknown)


def strict_dict(cls: type[T]) -> type[T]:
    """Makes a TypedDict, whose body may hold no validator, validate as a `StrictModel` does."""
    cls._few_unknown = model_validator(mode="before")(_cut_unknown)  # type: ignore[attr-defined]
    return with_config(STRICT)(cls)


def at_most_bytes(limit: int) -> AfterValidator:
    def check(value: object) -> object:
        if (size := len(to_json(value))) > limit:
            raise ValueError(f"is {size} bytes as JSON; the limit is {limit}")
        return value

    return AfterValidator(check)


def _check_json(value: object) -> object:
    _check_values([value], 0)
    return value


def _check_values(values: Collection[object], depth: int) -> None:
    """One loop for all the values of a level, as there may be millions of numbers."""
    if depth > limits.MAX_DEPTH and values:
        raise ValueError(f"is nested deeper than the limit of {limits.MAX_DEPTH} levels")
    for value in values:
        if type(value) in _ALWAYS_JSON:
            continue
        if isinstance(value, float):
            if not math.isfinite(value):
                raise ValueError("holds NaN or infinity, which JSON cannot express")
        elif isinstance(value, str):
            value.encode()  # a lone surrogate raises a ValueError
        elif isinstance(value, dict):
            for key in value:
                if not isinstance(key, str):
                    raise ValueError("has a key that is not a string")
                key.encode()
            _check_values(value.values(), depth + 1)
        elif isinstance(value, list | tuple):
            _check_values(value, depth + 1)
        elif not isinstance(value, int):
            raise ValueError(f"holds a {type(value).__name__}, which JSON cannot express")


# A length constraint also makes pydantic refuse lone surrogates, naming the field.
Text = Annotated[str, Field(max_length=limits.MAX_REQUEST_BYTES)]
FilledText = Annotated[Text, Field(min_length=1)]
Label = Annotated[str, Field(min_length=1, max_length=512)]
Name = Annotated[str, Field(pattern=NAME_PATTERN)]
"""Safe inside a Redis key, a channel name, a URL path and a header."""
StopText = Annotated[str, Field(min_length=1, max_length=limits.MAX_STOP_CHARS)]
Count = Annotated[int, Field(ge=0, lt=2**31)]
Items = Annotated[list[T], Field(fail_fast=True)]
FilledItems = Annotated[Items[T], Field(min_length=1)]
TokenIds = FilledItems[Count]
Prompts = FilledText | TokenIds | FilledItems[FilledText] | FilledItems[TokenIds]
Seconds = Annotated[float, Field(gt=0, le=365 * 86400)]
JsonObject = Annotated[dict[str, Any], FAIL_FAST, AfterValidator(_check_json)]
