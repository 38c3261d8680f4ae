"""`json`, `jsonlines` and `sse`, in DJL Serving's shapes. They show the best sequence.

A job that asks for any extra output also gets DJL's `details`.
"""

from pydantic_core import to_json

from tokenq_worker.formatters.registry import output_formatter
from tokenq_worker.formatters.schema import TextGenerationOutput, Token


@output_formatter("json")
def json_document(output: TextGenerationOutput) -> str:
    """Pieces that join into one JSON document."""
    sequence = output.sequences[output.best_sequence_index]
    if not sequence.has_next_token():
        return ""
    token, is_first, is_last = sequence.get_next_token()
    opening = '{"generated_text":"' if is_first else ""
    closing = ""
    if is_last:
        details = _details(output)
        tokens = [_plain(token) for token in sequence.tokens if token.id >= 0]
        closing = f'","details":{_json(details | {"tokens": tokens})}}}' if details else '"}'
    return opening + _json(token.text)[1:-1] + closing


@output_formatter
def jsonlines(output: TextGenerationOutput) -> str:
    """A line for each token. The last also has the whole text."""
    sequence = output.sequences[output.best_sequence_index]
    if not sequence.has_next_token():
        return ""
    token, _, is_last = sequence.get_next_token()
    line: dict[str, object] = {"token": _plain(token)}
    if is_last:
        line["generated_text"] = "".join(token.text for token in sequence.tokens)
        if details := _details(output):
            line["details"] = details
    return _json(line) + "\n"


@output_formatter
def sse(output: TextGenerationOutput) -> str:
    """The same lines as server-sent events."""
    line = jsonlines(output)
    return f"data: {line}\n" if line else ""


def _details(output: TextGenerationOutput) -> dict[str, object]:
    if not output.input.parameters.get("outputs"):
        return {}
    sequence = output.sequences[output.best_sequence_index]
    return {
        "finish_reason": sequence.finish_reason,
        "generated_tokens": sum(token.id >= 0 for token in sequence.tokens),
        "inputs": output.input.input_text,
    }


def _plain(token: Token) -> dict[str, object]:
    return {"id": token.id, "text": token.text, "log_prob": token.log_prob}


def _json(value: object) -> str:
    return to_json(value).decode()
