"""OpenAI's Responses API: its request as a chat, and a result as its Response object."""

from typing import Annotated, Literal, Self

from tokenq_schemas.errors import InvalidRequest
from tokenq_schemas.fields import FAIL_FAST, Count, Items, JsonObject, StrictModel, Text
from tokenq_schemas.openai.requests import Fields, GenerationBody
from tokenq_schemas.openai.response_items import messages_of, tool_of, tools_of
from tokenq_schemas.openai.shapes import token_logprobs
from tokenq_schemas.requests import Effort, GenerationRequest
from tokenq_schemas.results import Choice, Result, Usage

_NEED_STATE = {
    "previous_response_id": "send the earlier items in input",
    "conversation": "send the earlier items in input",
    "prompt": "send its text as instructions and input",
    "context_management": "leave it out",
    "background": "leave it out",
}
_LOGPROBS = "message.output_text.logprobs"
_Detail = Literal["auto", "concise", "detailed"]


class Reasoning(StrictModel):
    effort: Effort | None = None
    summary: _Detail | None = None
    """Ignored: the reasoning itself is returned."""
    generate_summary: _Detail | None = None
    """Ignored."""


class TextOptions(StrictModel):
    format: JsonObject | None = None
    verbosity: Literal["low", "medium", "high"] | None = None
    """Ignored."""


class ResponsesBody(GenerationBody):
    """OpenAI's request for a response. It holds all that the answer repeats of the request.

    A caller that stores responses takes `previous_response_id` and `background` out of the body
    first, and puts the earlier items at the start of `input`.
    """

    subject, refused = "input", GenerationBody.refused | {"messages", "n", "echo"}

    instructions: Text | None = None
    """A system message before `input`."""
    max_output_tokens: Count | None = None
    """Takes the place of `max_tokens`."""
    text: TextOptions | None = None
    reasoning: Reasoning | None = None
    metadata: Annotated[dict[str, str], FAIL_FAST] | None = None
    include: (
        Items[Literal["message.output_text.logprobs", "reasoning.encrypted_content"]] | None
    ) = None
    """Reasoning is never encrypted."""
    truncation: Literal["auto", "disabled"] = "disabled"
    """`auto` cuts the start of a prompt that is too long."""
    max_tool_calls: Count | None = None
    """Ignored: it counts calls of hosted tools."""
    safety_identifier: str | None = None
    """Ignored."""
    prompt_cache_key: str | None = None
    """Ignored: prompts that share a prefix are found without it."""
    prompt_cache_retention: str | None = None
    """Ignored."""

    @classmethod
    def read(cls, body: Fields) -> tuple[Self, Fields]:
        for name, fix in _NEED_STATE.items():
            if body.get(name):
                raise InvalidRequest(f"{name}: not supported, as it needs a server's state: {fix}")
        return super().read({name: v for name, v in body.items() if name not in _NEED_STATE})

    def request(self, fields: Fields) -> GenerationRequest:
        if not fields["input"]:
            raise InvalidRequest("input: is empty")
        system = [{"role": "system", "content": self.instructions}] if self.instructions else []
        fields["messages"] = system + messages_of(fields.pop("input"))
        given = {
            "max_tokens": self.max_output_tokens,
            "metadata": self.metadata,
            "reasoning_effort": self.reasoning and self.reasoning.effort,
            "response_format": self._response_format(),
            "logprobs": "top_logprobs" in fields or _LOGPROBS in (self.include or ()) or None,
        }
        fields |= {name: value for name, value in given.items() if value is not None}
        if self.truncation == "auto":
            fields |= {"truncate_prompt_tokens": -1, "truncation_side": "left"}
        fields["tools"] = tools_of(fields.get("tools", [])) or None
        if isinstance(choice := fields.get("tool_choice"), dict):
            fields["tool_choice"] = tool_of(choice, "tool_choice")
        elif choice == "auto" and not fields["tools"]:
            del fields["tool_choice"]
        return super().request(fields)

    def _response_format(self) -> Fields | None:
        form = (self.text and self.text.format) or {"type": "text"}
        if form.get("type") != "json_schema":
            return None if form == {"type": "text"} else form
        named = {name: value for name, value in form.items() if name != "type"}
        return {"type": "json_schema", "json_schema": named}


class ResponseShape:
    def __init__(self, options: ResponsesBody, request: GenerationRequest) -> None:
        self.options, self.request = options, request

    def envelope(self, job_id: str, model: str, created_at: float) -> Fields:
        """The response before it has any output."""
        options, request = self.options, self.request
        choice = request.tool_choice or "auto"
        text = options.text.model_dump(exclude_none=True) if options.text else {}
        return {
            "id": f"resp_{job_id}",
            "object": "response",
            "created_at": int(created_at),
            "completed_at": None,
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "model": model,
            "output": [],
            "usage": None,
            "instructions": options.instructions,
            "max_output_tokens": request.max_tokens,
            "metadata": options.metadata or {},
            "parallel_tool_calls": request.parallel_tool_calls,
            "previous_response_id": None,
            "reasoning": {"effort": request.reasoning_effort, "summary": None},
            "temperature": request.temperature,
            "top_p": request.top_p,
            "text": text | {"format": text.get("format") or {"type": "text"}},
            "tool_choice": (
                choice
                if isinstance(choice, str)
                else {"type": "function", "name": choice["function"]["name"]}
            ),
            "tools": [
                {"type": "function", "parameters": None, "strict": None, **tool["function"]}
                for tool in request.tools or ()
            ],
            "truncation": options.truncation,
        }

    def whole(self, result: Result, job_id: str) -> Fields:
        choice = result.choices[0]
        cut = choice.finish_reason == "length"
        status = "incomplete" if cut or choice.finish_reason == "abort" else "completed"
        ended_at = int(result.created_at + (result.timings.total or 0))
        return self.envelope(job_id, result.model, result.created_at) | {
            "completed_at": ended_at if status == "completed" else None,
            "status": status,
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "output": self._items(choice, job_id, status),
            "usage": _usage_of(result.usage),
        }

    def _items(self, choice: Choice, job_id: str, status: str) -> list[Fields]:
        """Their ids follow from the job's, so that every reader of a job gives the same."""
        items: list[Fields] = []
        if choice.reasoning:
            content = [{"type": "reasoning_text", "text": choice.reasoning}]
            items.append(
                {"id": f"rs_{job_id}", "type": "reasoning", "summary": [], "content": content}
            )
        if choice.text or not (choice.tool_calls or choice.reasoning):
            scores = token_logprobs(choice.logprobs or [], self.options.return_tokens_as_token_ids)
            part = {
                "type": "output_text",
                "text": choice.text,
                "annotations": [],
                "logprobs": scores,
            }
            items.append(
                {"id": f"msg_{job_id}", "type": "message", "role": "assistant", "content": [part]}
            )
        for call in choice.tool_calls or ():
            names = {
                "id": f"fc_{job_id}_{call.index}",
                "call_id": call.id or f"call_{job_id}_{call.index}",
            }
            function = {"name": call.function.name or "", "arguments": call.function.arguments}
            items.append({"type": "function_call", **names, **function})
        return [item | {"status": status if item is items[-1] else "completed"} for item in items]


def _usage_of(usage: Usage) -> Fields:
    """The engine does not count reasoning apart from the rest of the output."""
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.total_tokens,
    }
