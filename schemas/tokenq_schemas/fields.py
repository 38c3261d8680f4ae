"""Constrained types that requests are made of."""

import math
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field
from pydantic_core import to_json

from tokenq_schemas import limits

STRICT = ConfigDict(
    strict=True,
    extra="forbid",
    allow_inf_nan=False,
    hide_input_in_errors=True,  # errors get logged, and prompts must not be
    use_attribute_docstrings=True,
    defer_build=True,
)

NAME_PATTERN = r"^[A-Za-z0-9_][A-Za-z0-9_.:-]{0,199}$"


def at_most_bytes(limit: int) -> AfterValidator:
    def check(value: object) -> object:
        if (size := len(to_json(value))) > limit:
            raise ValueError(f"is {size} bytes as JSON; the limit is {limit}")
        return value

    return AfterValidator(check)


def _check_json(value: object, depth: int = 0) -> object:
    if depth > limits.MAX_DEPTH:
        raise ValueError(f"is nested deeper than the limit of {limits.MAX_DEPTH} levels")
    if isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(key, str):
                raise ValueError("has a key that is not a string")
            _check_json(key)
            _check_json(item, depth + 1)
    elif isinstance(value, list | tuple):
        for item in value:
            _check_json(item, depth + 1)
    elif isinstance(value, str):
        value.encode()  # a lone surrogate raises a ValueError
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError("holds NaN or infinity, which JSON cannot express")
    elif not isinstance(value, int | None):
        raise ValueError(f"holds a {type(value).__name__}, which JSON cannot express")
    return value


# A length constraint also makes pydantic refuse lone surrogates, naming the field.
Text = Annotated[str, Field(max_length=limits.MAX_REQUEST_BYTES)]
FilledText = Annotated[Text, Field(min_length=1)]
Label = Annotated[str, Field(min_length=1, max_length=512)]
Name = Annotated[str, Field(pattern=NAME_PATTERN)]
"""Safe inside a Redis key, a channel name, a URL path and a header."""
StopText = Annotated[str, Field(min_length=1, max_length=limits.MAX_STOP_CHARS)]
Count = Annotated[int, Field(ge=0, lt=2**31)]
TokenIds = Annotated[list[Count], Field(min_length=1, fail_fast=True)]
Prompts = (
    FilledText
    | TokenIds
    | Annotated[list[FilledText], Field(min_length=1, fail_fast=True)]
    | Annotated[list[TokenIds], Field(min_length=1, fail_fast=True)]
)
Seconds = Annotated[float, Field(gt=0, le=365 * 86400)]
JsonObject = Annotated[dict[str, Any], AfterValidator(_check_json)]
