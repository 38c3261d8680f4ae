"""What a row's result means for the row."""

from pydantic_core import from_json

from tokenq_schemas.events import Failure
from tokenq_schemas.results import Choice, Result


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
        cut = [choice for choice in cut if not _is_json(choice)]
    else:
        return None
    if not cut:
        return None
    message = (
        f"the answer was cut off after {len(cut[0].token_ids)} tokens, before its end: raise"
        " max_tokens, or shorten the prompt if it fills the model's context"
    )
    return Failure(code="cut_off", message=message)


def _is_json(choice: Choice) -> bool:
    try:
        from_json(choice.text)
    except ValueError:
        return False
    return True
