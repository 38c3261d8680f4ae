"""A job's output, and its errors, in the shapes of Anthropic's API."""

import re

from pydantic_core import from_json

from tokenq_schemas.anthropic.requests import MessagesBody
from tokenq_schemas.blocks import Block, blocks_of
from tokenq_schemas.openai.requests import Fields
from tokenq_schemas.results import Result, Usage

SIGNATURE = "unsigned"
"""Some clients drop thinking that has none."""

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    503: "overloaded_error",
    504: "timeout_error",
}
_FIELD_NAMES = {
    r"^(tools\.\d+)\.function\.parameters": r"\1.input_schema",
    "^response_format": "output_config.format",
}


def message(job_id: str, model: str, usage: Usage) -> Fields:
    """Before it has any content."""
    return {
        "id": f"msg_{job_id}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "stop_details": None,
        "container": None,
        "usage": usage_of(usage),
    }


def whole(options: MessagesBody, result: Result, job_id: str) -> Fields:
    [choice] = result.choices
    blocks = blocks_of(choice)
    content = [
        content_block(block, job_id, block.text)
        for block in blocks
        if block.kind != "reasoning" or options.shows_thinking
    ]
    ending = stop_of(options, result)
    return message(job_id, result.model, result.usage) | {"content": content, **ending}


def content_block(block: Block, job_id: str, text: str = "") -> Fields:
    if block.call:
        return {
            "type": "tool_use",
            "id": block.call.id or f"toolu_{job_id}_{block.call.index}",
            "name": block.call.function.name or "",
            "input": _input_of(text),
            "caller": {"type": "direct"},
        }
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": text, "signature": text and SIGNATURE}
    # The spec requires `citations`, and Vercel's AI SDK refuses null.
    return {"type": "text", "text": text, "citations": []}


def _input_of(arguments: str) -> Fields:
    """Of arguments that were cut off, the values that are whole."""
    try:
        value = from_json(arguments, allow_partial=True, allow_inf_nan=False)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def stop_of(options: MessagesBody, result: Result) -> Fields:
    [choice], sequence = result.choices, None
    if choice.finish_reason == "length" and result.usage.completion_tokens < options.max_tokens:
        reason = "model_context_window_exceeded"
    elif choice.finish_reason in ("length", "abort"):
        reason = "max_tokens"
    elif choice.tool_calls:
        reason = "tool_use"
    elif isinstance(choice.stop_reason, str):
        reason, sequence = "stop_sequence", choice.stop_reason
    else:
        reason = "end_turn"
    return {"stop_reason": reason, "stop_sequence": sequence}


def usage_of(usage: Usage) -> Fields:
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": usage.cached_tokens,
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
        **dict.fromkeys(("cache_creation", "inference_geo", "server_tool_use", "service_tier")),
    }


def token_count(result: Result, job_id: str) -> Fields:
    return {"input_tokens": result.choices[0].num_input_tokens}


def error(status: int, text: str, request_id: str | None = None) -> Fields:
    for ours, theirs in _FIELD_NAMES.items():
        text = re.sub(ours, theirs, text)
    problem = {"type": _ERROR_TYPES.get(status, "invalid_request_error"), "message": text}
    return {"type": "error", "error": problem, "request_id": request_id}
