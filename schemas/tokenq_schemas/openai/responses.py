"""A request of OpenAI's Responses API, as a chat."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tokenq_schemas.errors import InvalidRequest
from tokenq_schemas.fields import FAIL_FAST, Count, Items, JsonObject, Label, StrictModel, Text
from tokenq_schemas.openai.chats import tidy_chat
from tokenq_schemas.openai.requests import Fields, GenerationBody
from tokenq_schemas.openai.response_items import choice_of, items_of, messages_of, tools_of
from tokenq_schemas.requests import Effort, GenerationRequest

_UNSUPPORTED = {
    "conversation": "use previous_response_id, or send the earlier items in input",
    "prompt": "send its text as instructions and input",
    "context_management": 'leave it out, or use truncation="auto"',
    "moderation": "leave it out",
    "access_programs": "leave it out",
}
_LOGPROBS = "message.output_text.logprobs"
_Repeated = Annotated[str, Field(max_length=512)]
"""It is stored and sent back, though no part of the request whose size is limited."""
_Detail = Literal["auto", "concise", "detailed"]
_Include = Literal[
    "message.output_text.logprobs", "message.input_image.image_url", "reasoning.encrypted_content",
    "file_search_call.results", "web_search_call.results", "web_search_call.action.sources",
    "computer_call_output.output.image_url", "code_interpreter_call.outputs",
]  # fmt: skip


class Reasoning(StrictModel):
    effort: Effort | None = None
    summary: _Detail | None = None
    """Ignored: the reasoning itself is returned."""
    generate_summary: _Detail | None = None
    """Ignored."""
    context: Literal["auto", "current_turn", "all_turns"] | None = None
    """Ignored: the model's template decides which reasoning it is shown again."""
    mode: Label | None = None
    """Ignored."""
    experimental: None = None
    """Not supported."""


class TextOptions(StrictModel):
    format: JsonObject | None = None
    verbosity: Literal["low", "medium", "high"] | None = None
    """Ignored."""


class ResponsesBody(GenerationBody):
    """OpenAI's request for a response."""

    subject, makes_messages = "input", True
    refused = GenerationBody.refused | {
        "messages", "prompt", "n", "echo", "return_token_ids", "return_tokens_as_token_ids",
    }  # fmt: skip

    store: bool = True
    """When false, nothing is kept once it is answered."""
    background: bool = False
    """Answer at once. The job runs on with no connection."""
    previous_response_id: Label | None = None
    """The stored response whose input and output come before `input`."""
    instructions: Text | None = None
    """A system message before all else. It is not carried over from the previous response."""
    max_output_tokens: Count | None = None
    """Takes the place of `max_tokens`."""
    text: TextOptions | None = None
    reasoning: Reasoning | None = None
    metadata: Annotated[dict[str, str], FAIL_FAST] | None = None
    include: Items[_Include] | None = None
    """Only `message.output_text.logprobs` adds anything. Reasoning is never encrypted."""
    truncation: Literal["auto", "disabled"] = "disabled"
    """`auto` cuts the start of a prompt that is too long."""
    max_tool_calls: Count | None = None
    """Ignored: it counts calls of hosted tools."""
    user: _Repeated | None = None
    """Ignored."""
    safety_identifier: _Repeated | None = None
    """Ignored."""
    prompt_cache_key: _Repeated | None = None
    """Ignored: prompts that share a prefix are found without it."""
    prompt_cache_retention: str | None = None
    """Ignored."""
    prompt_cache_options: JsonObject | None = None
    """Ignored, but `prewarm` generates nothing."""
    background_options: JsonObject | None = None
    """Ignored."""
    storage_routing: JsonObject | None = None
    """Ignored."""
    image: JsonObject | None = None
    """Ignored."""
    personality: Label | None = None
    """Ignored."""

    @classmethod
    def read(cls, body: Fields) -> tuple[Self, Fields]:
        for name, fix in _UNSUPPORTED.items():
            if body.get(name):
                raise InvalidRequest(f"{name}: not supported: {fix}")
        body = {name: value for name, value in body.items() if name not in _UNSUPPORTED}
        if body.get("previous_response_id") and body.get("input") is None:
            body["input"] = []
        return super().read(body)

    @model_validator(mode="after")
    def _check_background(self) -> Self:
        if self.background and not self.store:
            raise ValueError("background: needs store=true")
        return self

    def request(self, fields: Fields) -> GenerationRequest:
        """For a row of a batch, which stands alone."""
        for name in ("previous_response_id", "background"):
            if getattr(self, name):
                raise InvalidRequest(f"{name}: not supported in a batch")
        return self.chat(items_of(fields.pop("input")), fields)

    def chat(self, items: list[Fields], fields: Fields) -> GenerationRequest:
        """`items` are those of the earlier responses and of `input`, with no references left."""
        if not (messages := messages_of(items)):
            raise InvalidRequest("input: is empty")
        fields["tools"] = tools_of(fields.get("tools", [])) or None
        if isinstance(fields.get("tool_choice"), dict):
            fields["tool_choice"] = choice_of(fields["tool_choice"])
        fields["messages"] = []  # they are tidy already
        tidy_chat(fields)
        system = [{"role": "system", "content": self.instructions}] if self.instructions else []
        only_caches = (self.prompt_cache_options or {}).get("prewarm") is True
        given = {
            "messages": system + messages,
            "max_tokens": 0 if only_caches else self.max_output_tokens,
            "metadata": self.metadata,
            "reasoning_effort": self.reasoning and self.reasoning.effort,
            "response_format": self._response_format(),
            "logprobs": bool(fields.get("top_logprobs") or _LOGPROBS in (self.include or ()))
            or None,
        }
        fields |= {name: value for name, value in given.items() if value is not None}
        if self.truncation == "auto":
            fields |= {"truncate_prompt_tokens": -1, "truncation_side": "left"}
            if "max_tokens" not in fields:
                fields["clamp_max_tokens"] = True
        return super().request(fields)

    def _response_format(self) -> Fields | None:
        form = (self.text and self.text.format) or {"type": "text"}
        if form.get("type") != "json_schema":
            return None if form == {"type": "text"} else form
        named = {name: value for name, value in form.items() if name != "type"}
        return {"type": "json_schema", "json_schema": named}
