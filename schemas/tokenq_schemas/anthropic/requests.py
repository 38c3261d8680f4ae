"""Turns Anthropic's requests into tokenq's. Fields that both have pass through unchanged."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, model_validator

from tokenq_schemas import limits
from tokenq_schemas.anthropic.content import LENIENT, OwnTool, Schema, TextBlock, Turn
from tokenq_schemas.anthropic.turns import messages_of
from tokenq_schemas.errors import InvalidRequest
from tokenq_schemas.fields import Count, FilledItems, Items, JsonObject, Label, StopText, Text
from tokenq_schemas.openai.requests import Dialect, Fields
from tokenq_schemas.requests import Effort, GenerationRequest

_SET_HERE = frozenset({
    "prompt", "stop", "response_format", "parallel_tool_calls", "reasoning_effort", "count_only",
    "clamp_max_tokens", "add_generation_prompt", "continue_final_message",
})  # fmt: skip
_NOT_IN_A_MESSAGE = frozenset({
    "n", "best_of", "use_beam_search", "length_penalty", "echo", "logprobs", "top_logprobs",
    "prompt_logprobs",
})  # fmt: skip
_FOR_SERVER_TOOLS = ("mcp_servers", "container")
_BUDGETS: tuple[tuple[int, Effort], ...] = ((16_384, "high"), (4096, "medium"), (0, "low"))


class _Options(BaseModel):
    model_config = LENIENT


class Thinking(_Options):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"]
    budget_tokens: Count = 0
    """Chooses the effort, and is no limit."""
    display: str | None = None
    """With `omitted`, the answer has no thinking blocks."""


class OutputFormat(_Options):
    type: Literal["json_schema"]
    json_schema: Schema = Field(alias="schema")


class OutputConfig(_Options):
    effort: Effort | None = None
    format: OutputFormat | None = None


class ToolUseChoice(_Options):
    type: Literal["auto", "any", "tool", "none"]
    name: Label | None = None
    disable_parallel_tool_use: bool | None = None

    @model_validator(mode="after")
    def _check_name(self) -> Self:
        if self.type == "tool" and not self.name:
            raise ValueError("needs the name of a tool")
        return self

    def as_in_a_chat(self) -> str | Fields:
        if self.type == "tool":
            return {"type": "function", "function": {"name": self.name}}
        return "required" if self.type == "any" else self.type


class _PromptBody(Dialect):
    native, subject, makes_messages = GenerationRequest, "messages", True
    refused = Dialect.refused | _SET_HERE | _NOT_IN_A_MESSAGE

    messages: Annotated[FilledItems[Turn], Field(max_length=limits.MAX_MESSAGES)]
    """A last turn of the assistant's is continued."""
    system: Text | Items[TextBlock] = ""
    tools: Annotated[Items[OwnTool], Field(max_length=limits.MAX_TOOLS)] | None = None
    tool_choice: ToolUseChoice | None = None
    thinking: Thinking | None = None
    """Default: as the model's template has it."""
    output_config: OutputConfig = Field(default_factory=OutputConfig)
    output_format: OutputFormat | None = None
    """The older place of `output_config.format`."""
    service_tier: Literal["auto", "standard_only"] | None = None  # type: ignore[assignment]
    """Ignored."""
    metadata: JsonObject | None = None
    """Ignored."""
    cache_control: JsonObject | None = None
    """Ignored: prompts that share a prefix are found without it."""
    context_management: JsonObject | None = None
    """Ignored: the model reads all that is sent."""
    diagnostics: JsonObject | None = None
    """Ignored."""
    inference_geo: str | None = None
    """Ignored."""
    speed: str | None = None
    """Ignored."""

    @classmethod
    def read(cls, body: Fields) -> tuple[Self, Fields]:
        for name in _FOR_SERVER_TOOLS:
            if body.pop(name, None):
                raise InvalidRequest(f"{name}: not supported, as it is for server tools")
        return super().read(body)

    def request(self, fields: Fields) -> GenerationRequest:
        messages = messages_of(self.system, self.messages)
        if all(message["role"] == "system" for message in messages):
            raise InvalidRequest("messages: has no content")
        last = messages[-1]
        is_open = last["role"] == self.messages[-1]["role"] == "assistant"
        if is_open and last.get("content") and "tool_calls" not in last:
            fields |= {"continue_final_message": True, "add_generation_prompt": False}
        if form := self.output_config.format or self.output_format:
            named = {"name": "output", "schema": form.json_schema}
            fields["response_format"] = {"type": "json_schema", "json_schema": named}
        fields |= {"messages": messages, "reasoning_effort": self._effort(), **self._tools()}
        return GenerationRequest.model_validate(fields)

    def _effort(self) -> Effort | None:
        kind = self.thinking and self.thinking.type
        if kind == "disabled":
            return "none"
        if self.thinking and kind == "enabled" and not self.output_config.effort:
            return next(name for least, name in _BUDGETS if self.thinking.budget_tokens >= least)
        return self.output_config.effort

    def _tools(self) -> Fields:
        choice = self.tool_choice or ToolUseChoice(type="auto")
        if not self.tools and choice.type in ("auto", "none"):
            return {}
        functions = [
            {"parameters" if key == "input_schema" else key: value for key, value in tool.items()}
            for tool in self.tools or ()
        ]
        return {
            "tools": [{"type": "function", "function": function} for function in functions],
            "tool_choice": choice.as_in_a_chat(),
            "parallel_tool_calls": not choice.disable_parallel_tool_use,
        }


class CountTokensBody(_PromptBody):
    """Anthropic's request to count a prompt's tokens."""

    refused = _PromptBody.refused | {"stream"}

    store: bool | None = False
    """Keep the job."""

    def request(self, fields: Fields) -> GenerationRequest:
        return super().request(fields | {"count_only": True, "stream": False})


class MessagesBody(_PromptBody):
    """Anthropic's request for a message."""

    max_tokens: Count
    """Most tokens to generate. The answer also ends when the context is full."""
    stop_sequences: Annotated[Items[StopText], Field(max_length=limits.MAX_STOPS)] | None = None
    stream: bool = False
    """Answer with server-sent events."""

    @property
    def shows_thinking(self) -> bool:
        thinking = self.thinking
        return not (thinking and (thinking.type == "disabled" or thinking.display == "omitted"))

    def request(self, fields: Fields) -> GenerationRequest:
        fields |= {
            "max_tokens": self.max_tokens,
            "clamp_max_tokens": True,
            "stop": self.stop_sequences or None,
            "stream": self.stream,
            "outputs": ["num_input_tokens"] if self.stream else None,
        }
        return super().request(fields)
