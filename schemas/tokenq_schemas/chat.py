"""Messages and tools, in the shapes of OpenAI's chat API."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, NotRequired, Required

from pydantic import AfterValidator, Discriminator, Tag
from typing_extensions import TypedDict

from tokenq_schemas import limits
from tokenq_schemas.fields import Items, JsonObject, Label, Text, at_most_bytes, strict_dict
from tokenq_schemas.images import ImagePart


@strict_dict
class TextPart(TypedDict):
    type: Literal["text"]
    text: Text


def _type_of(part: object) -> str:
    """With a blank, by which `describe` tells it from the name of a field."""
    return f"{part.get('type')} part" if isinstance(part, dict) else ""


Part = Annotated[
    Annotated[TextPart, Tag("text part")] | Annotated[ImagePart, Tag("image_url part")],
    Discriminator(
        _type_of,
        custom_error_type="unknown_part",
        custom_error_message="must be a part of type 'text' or 'image_url': no audio or files",
    ),
]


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
    content: Text | Items[Part] | None
    name: Label | None
    reasoning: Text | None
    tool_calls: Items[MessageToolCall] | None
    tool_call_id: Label | None


def images_of(messages: Iterable[Message]) -> dict[str, str]:
    """The data of each image, under its place in the request."""
    return {
        f"messages.{at}.content.{position}": part["image_url"]["url"]
        for at, message in enumerate(messages)
        if isinstance(content := message.get("content"), list)
        for position, part in enumerate(content)
        if part["type"] == "image_url"
    }


def replace_images(messages: Iterable[Message], new_part: Callable[[str], Any]) -> list[Any]:
    """A chat with what `new_part` makes of each image's data in the place of that image."""

    def replaced(part: Part) -> Any:
        return new_part(part["image_url"]["url"]) if part["type"] == "image_url" else part

    return [
        {**message, "content": list(map(replaced, content))}
        if isinstance(content := message.get("content"), list)
        else message
        for message in messages
    ]


def text_of(message: Message) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if part["type"] == "text")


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
