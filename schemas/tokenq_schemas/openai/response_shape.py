"""A job as the Response object of OpenAI's Responses API."""

import re
from typing import Self

from tokenq_schemas.blocks import Block, blocks_of
from tokenq_schemas.events import Failure, State
from tokenq_schemas.openai.requests import Fields
from tokenq_schemas.openai.response_items import text_part
from tokenq_schemas.openai.responses import ResponsesBody
from tokenq_schemas.openai.shapes import token_logprobs
from tokenq_schemas.requests import GenerationRequest
from tokenq_schemas.results import JobInfo, Result, Usage

_STATUSES = {
    State.QUEUED: "queued",
    State.RUNNING: "in_progress",
    State.COMPLETED: "completed",
    State.STOPPED: "incomplete",
    State.CANCELLED: "cancelled",
    State.FAILED: "failed",
    State.EXPIRED: "failed",
}
_ERROR_CODES = {"invalid_request": "invalid_prompt", "budget_spent": "rate_limit_exceeded"}
_TIERS = {"interactive": "priority", "normal": "default", "batch": "flex"}
_PREFIXES = {"reasoning": "rs", "text": "msg", "call": "fc"}

RESPONSE_ID = re.compile(r"resp_(?P<job>[0-9a-f]{32})")
ITEM_ID = re.compile(r"(?:fc|(?P<prose>rs|msg))_(?P<job>[0-9a-f]{32})(?P<number>_[0-9]{1,9})?")


class ResponseShape:
    def __init__(self, settings: Fields) -> None:
        self.settings = settings
        """All that a response repeats of its request. It is stored with the job."""

    @classmethod
    def of(cls, options: ResponsesBody, request: GenerationRequest, created_at: float) -> Self:
        choice = request.tool_choice or "auto"
        text = options.text.model_dump(exclude_none=True) if options.text else {}
        settings = {
            "created_at": int(created_at),
            "background": options.background,
            "store": options.store,
            "previous_response_id": options.previous_response_id,
            "instructions": options.instructions,
            "max_output_tokens": request.max_tokens,
            "max_tool_calls": options.max_tool_calls,
            "metadata": options.metadata or {},
            "parallel_tool_calls": request.parallel_tool_calls,
            "prompt_cache_key": options.prompt_cache_key,
            "safety_identifier": options.safety_identifier,
            "user": options.user,
            "service_tier": _TIERS[request.priority],
            "reasoning": {
                "effort": request.reasoning_effort,
                "summary": options.reasoning and options.reasoning.summary,
            },
            # These must be numbers, and only a worker knows its model's defaults.
            "temperature": 1.0 if request.temperature is None else request.temperature,
            "top_p": request.top_p or 1.0,
            "presence_penalty": request.presence_penalty or 0.0,
            "frequency_penalty": request.frequency_penalty or 0.0,
            "top_logprobs": request.alternatives or 0,
            "text": text | {"format": text.get("format") or {"type": "text"}},
            "tool_choice": (
                choice
                if isinstance(choice, str)
                else {"type": "function", "name": choice["function"]["name"]}
            ),
            "tools": [
                {"type": "function", **dict.fromkeys(("description", "parameters", "strict"))}
                | tool["function"]
                for tool in request.tools or ()
            ],
            "truncation": options.truncation,
        }
        return cls(settings)

    def envelope(
        self, job_id: str, model: str, state: State, failure: Failure | None = None
    ) -> Fields:
        """The response without its output and usage."""
        return {
            "id": f"resp_{job_id}",
            "object": "response",
            "status": _STATUSES[state],
            "model": model,
            "output": [],
            "usage": None,
            "error": failure and _error_of(failure),
            "incomplete_details": None,
            "completed_at": None,
            **self.settings,
        }

    def whole(self, job: JobInfo, job_id: str) -> Fields:
        response = self.envelope(job_id, job.model, job.status, job.error)
        if not (isinstance(job, Result) and job.status.ended):
            return response
        response |= {"output": output_of(job, job_id), "usage": _usage_of(job.usage)}
        if _is_whole(job):
            response["completed_at"] = response["created_at"] + int(job.timings.total or 0)
        elif job.status is State.COMPLETED:
            response["status"] = "incomplete"
            response["incomplete_details"] = {"reason": "max_output_tokens"}
        return response


def output_of(result: Result, job_id: str) -> list[Fields]:
    if not result.choices:
        return []
    choice = result.choices[0]
    scores = token_logprobs(choice.logprobs or [], as_ids=False)
    items = [
        item_of(block, item_id(block, job_id), "completed", scores)
        for block in blocks_of(choice) or [Block("text", 0)]
    ]
    if not _is_whole(result):
        items[-1]["status"] = "incomplete"
    return items


def token_count(result: Result, job_id: str) -> Fields:
    return {"object": "response.input_tokens", "input_tokens": result.choices[0].num_input_tokens}


def item_id(block: Block, job_id: str) -> str:
    """It follows from the job's, so that every reader gives the same, and a reference finds it."""
    number = f"_{block.call.index}" if block.call else ""
    return f"{_PREFIXES[block.kind]}_{job_id}{number}"


def item_of(block: Block, name: str, status: str, scores: list[Fields]) -> Fields:
    item = {"id": name, "status": status}
    if call := block.call:
        return item | {
            "type": "function_call",
            "call_id": call.id or f"call{name.removeprefix('fc')}",
            "name": call.function.name or "",
            "arguments": block.text,
        }
    if block.kind == "reasoning":
        content = [text_part("reasoning_text", block.text)]
        return {**item, "type": "reasoning", "summary": [], "content": content}
    content = [text_part("output_text", block.text) | {"logprobs": scores}]
    return {**item, "type": "message", "role": "assistant", "content": content}


def _is_whole(result: Result) -> bool:
    return result.status is State.COMPLETED and result.choices[0].finish_reason != "length"


def _error_of(failure: Failure) -> Fields:
    return {"code": _ERROR_CODES.get(failure.code, "server_error"), "message": failure.message}


def _usage_of(usage: Usage) -> Fields:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.total_tokens,
    }
