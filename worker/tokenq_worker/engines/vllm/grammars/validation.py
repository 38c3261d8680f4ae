"""Holds schemas and finished answers to the JSON Schema specification."""

import json
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import jsonschema_rs

from tokenq_schemas.errors import InvalidRequest
from tokenq_worker.engines.vllm.grammars.schemas import tidied

_OPTIONS: dict[str, Any] = {"offline": True, "validate_formats": True, "mask": "it"}
_MOST_CHARS = 300
_STEERED = frozenset({
    "type", "const", "enum", "required", "additionalProperties", "anyOf", "minLength", "minItems",
})  # fmt: skip
"""A grammar always follows these, so an answer that breaks one was written for another branch."""


def pointer(path: Iterable[str | int]) -> str:
    return "#" + "".join(f"/{part}" for part in path)


def check_schema(field: str, schema: str, salt: str | None = None) -> None:
    try:
        _validator(schema, salt)
    except jsonschema_rs.ValidationError as error:
        raise InvalidRequest(
            f"{field}: the schema is not valid at {pointer(error.instance_path)}:"
            f" {error.message[:_MOST_CHARS]}"
        ) from None


def check_answer(field: str, schema: str, answer: str, salt: str | None = None) -> None:
    try:
        value = json.loads(answer)
    except ValueError:
        raise InvalidRequest(f"{field}: the answer ended before it was valid JSON") from None
    if error := next(_validator(schema, salt).iter_errors(value), None):
        error = _most_specific(error)
        raise InvalidRequest(
            f"{field}: the answer breaks the schema at {pointer(error.schema_path)}, which the"
            f" model cannot be held to while it writes: {error.message[:_MOST_CHARS]}"
        )


@lru_cache(maxsize=32)
def _validator(schema: str, salt: str | None) -> jsonschema_rs.Validator:
    """The salt keeps one tenant from telling by the time taken what another has sent."""
    parsed = tidied(json.loads(schema))
    try:
        return jsonschema_rs.validator_for(parsed, **_OPTIONS)
    except jsonschema_rs.ValidationError:
        # Generators write the forms of older drafts without saying so.
        for draft in (jsonschema_rs.Draft7Validator, jsonschema_rs.Draft4Validator):
            with suppress(jsonschema_rs.ValidationError):
                return draft(parsed, **_OPTIONS)
        raise


def _most_specific(error: jsonschema_rs.ValidationError) -> jsonschema_rs.ValidationError:
    """Inside `anyOf` and `oneOf`, the complaint of the branch that the answer was meant for."""
    branches = getattr(error.kind, "context", None) or ()
    if not all(branches):  # several of a `oneOf` fit
        return error
    causes = ([*map(_most_specific, branch)] for branch in branches)
    meant = [each for each in causes if not any(cause.kind.name in _STEERED for cause in each)]
    return meant[0][0] if meant else error
