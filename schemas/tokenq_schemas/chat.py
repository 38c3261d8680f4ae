"""Messages and tools, in the shapes of OpenAI's chat API."""

from typing import Annotated, Any, Literal, NotRequired, Required

from pydantic import AfterValidator, BeforeValidator
from typing_extensions import TypedDict

from tokenq_schemas import limits
from tokenq_schemas.fields import Items, JsonObject, Label, Text, at_most_bytes, strict_dict


@strict_dict
class TextPart(TypedDict):
    type: Literal["text"]
    text: Text


def _refuse_media(part: object) -> object:
    if isinstance(part, dict) and part.get("type") != "text":
        raise ValueError("only parts of type 'text' are supported: no images, audio or files")
    return part


@strict_dict
class FunctionCall(TypedDict):
    name: Label
    arguments: Text


@strict_dict
class MessageToolCall(TypedDict):
    id: Label
    type: Literal["function"]
    function: FunctionCall


@strict_dict
class Message(TypedDict, total=False):
    role: Required[Literal["system", "developer", "user", "assistant", "tool"]]
    content: Text | Items[Annotated[TextPart, BeforeValidator(_refuse_media)]] | None
    name: Label | None
    reasoning: Text | None
    tool_calls: Items[MessageToolCall] | None
    tool_call_id: Label | None


@strict_dict
class Function(TypedDict):
    name: Label
    description: NotRequired[Text | None]
    parameters: NotRequired[Annotated[JsonObject, at_most_bytes(limits.MAX_SCHEMA_BYTES)] | None]
    strict: NotRequired[bool | None]


@strict_dict
class Tool(TypedDict):
    type: Literal["function"]
    function: Function


ToolChoice = Literal["none", "auto", "required"] | Tool

# Variables travel among the arguments of the functions that render a template. These are theirs.
_RENDERING_OPTIONS = frozenset({
    "add_generation_prompt", "chat_template", "continue_final_message", "conversation",
    "conversations", "max_length", "messages", "model_config", "padding", "return_dict",
    "return_assistant_tokens_mask", "return_tensors", "self", "tokenize", "tokenizer",
    "tokenizer_kwargs", "tools", "truncation",
})  # fmt: skip


def _only_variables(values: dict[str, Any]) -> dict[str, Any]:
    if options := sorted(_RENDERING_OPTIONS & values.keys()):
        raise ValueError(f"holds variables for the model's template, and cannot set {options[0]}")
    return values


TemplateVariables = Annotated[JsonObject, AfterValidator(_only_variables)]
