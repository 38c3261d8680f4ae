"""What a row's result means for the row."""

from typing import Any

from pydantic_core import from_json

from tokenq_schemas.events import Failure
from tokenq_schemas.results import Choice, Result

COLUMNS = {
    "output": "output",
    "finish_reason": "string",
    "prompt_tokens": "integer",
    "completion_tokens": "integer",
    "error": "string",
}
"""That a table gains, with their types. An `output` is text or an embedding."""


def columns(fields: dict[str, str | None]) -> list[tuple[str, str | None]]:
    output, *others = COLUMNS.items()
    return [output, *fields.items(), *others]


def cells(outcome: Result | Failure, fields: dict[str, str | None]) -> list[Any]:
    """One for each of `columns`."""
    if isinstance(outcome, Failure):
        return [None] * (len(fields) + 4) + [f"{outcome.code}: {outcome.message}"]
    choice, usage = outcome.choices[0], outcome.usage
    output = choice.embedding or (choice.text if outcome.formatted is None else outcome.formatted)
    answer = parsed(choice) if fields else None
    values = [answer.get(name) if type(answer) is dict else None for name in fields]
    ending = [choice.finish_reason, usage.prompt_tokens, usage.completion_tokens, None]
    return [output, *values, *ending]


def fields_of(schema: dict[str, Any]) -> dict[str, str | None]:
    """The properties of a schema, each with its type if it has only one besides null."""
    fields: dict[str, str | None] = {}
    for branch in _branches(schema, schema):
        properties = branch.get("properties")
        for name, part in properties.items() if type(properties) is dict else ():
            stated = [each["type"] for each in _branches(part, schema) if "type" in each]
            kinds = {str(k) for s in stated for k in (s if type(s) is list else [s])} - {"null"}
            fields[name] = kinds.pop() if len(kinds) == 1 and name not in fields else None
    return fields


def parsed(choice: Choice) -> Any:
    try:
        return from_json(choice.text)
    except ValueError:
        return None


def cut_off(request: bytes, result: Result) -> Failure | None:
    """The failure of a row whose answer lacks the end that its constraint asks for."""
    cut = [choice for choice in result.choices if choice.finish_reason == "length"]
    if not cut or not (b'"structured_outputs"' in request or b'"response_format"' in request):
        return None
    fields = from_json(request)
    constraint = fields.get("structured_outputs") or {}
    form = (fields.get("response_format") or {}).get("type", "text")
    if "choice" in constraint:
        cut = [choice for choice in cut if choice.text not in constraint["choice"]]
    elif form != "text" or constraint.keys() & {"json", "json_object"}:
        cut = [choice for choice in cut if parsed(choice) is None]
    else:
        return None
    if not cut:
        return None
    message = (
        f"the answer was cut off after {len(cut[0].token_ids)} tokens, before its end: raise"
        " max_tokens, or shorten the prompt if it fills the model's context"
    )
    return Failure(code="cut_off", message=message)


def _branches(part: Any, schema: dict[str, Any]) -> list[dict[str, Any]]:
    """It, and all that it refers to or combines."""
    found, seen = [], set()
    waiting = [part]
    for each in waiting:
        if type(each) is not dict or id(each) in seen:
            continue
        seen.add(id(each))
        found.append(each)
        if type(reference := each.get("$ref")) is str:
            target: Any = schema
            for key in reference.split("/")[1:]:
                target = target.get(key) if type(target) is dict else None
            waiting.append(target)
        for word in ("allOf", "anyOf", "oneOf"):
            waiting += each[word] if type(each.get(word)) is list else []
    return found
