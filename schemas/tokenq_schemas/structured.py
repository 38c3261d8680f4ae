"""Constraints on the form of the output."""

from typing import Annotated, Literal, NotRequired

from pydantic import AfterValidator, BaseModel, BeforeValidator
from typing_extensions import TypedDict

from tokenq_schemas import limits
from tokenq_schemas.fields import (
    FilledItems,
    FilledText,
    JsonObject,
    Label,
    Text,
    at_most_bytes,
    strict_dict,
)

_SMALL = at_most_bytes(limits.MAX_SCHEMA_BYTES)


def _is_model(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, BaseModel)


def _schema_of(value: type[BaseModel]) -> object:
    return value.model_json_schema() if _is_model(value) else value


Schema = Annotated[JsonObject, _SMALL, BeforeValidator(_schema_of)]


@strict_dict
class NamedSchema(TypedDict):
    name: Label
    schema: Schema
    description: NotRequired[Text | None]
    strict: NotRequired[bool | None]


@strict_dict
class _ResponseFormat(TypedDict):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NotRequired[NamedSchema]


def _format_of(value: type[BaseModel]) -> object:
    if _is_model(value):
        return {"type": "json_schema", "json_schema": {"name": value.__name__, "schema": value}}
    return value


def _schema_matches_type(value: _ResponseFormat) -> _ResponseFormat:
    if (value["type"] == "json_schema") != ("json_schema" in value):
        raise ValueError("json_schema goes with type 'json_schema', and only with it")
    return value


@strict_dict
class _StructuredOutputs(TypedDict, total=False):
    json: Schema
    json_object: Literal[True]
    regex: Annotated[FilledText, _SMALL]
    choice: Annotated[FilledItems[FilledText], _SMALL]


def _one_constraint(value: _StructuredOutputs) -> _StructuredOutputs:
    if len(value) != 1:
        raise ValueError("give exactly one of json, json_object, regex and choice")
    return value


ResponseFormat = Annotated[
    _ResponseFormat, AfterValidator(_schema_matches_type), BeforeValidator(_format_of)
]
StructuredOutputs = Annotated[_StructuredOutputs, AfterValidator(_one_constraint)]
