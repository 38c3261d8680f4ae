"""The turns, blocks and tools of Anthropic's requests. Keys of no use to a chat are ignored."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import BeforeValidator, ConfigDict, Field, with_config
from typing_extensions import TypedDict

from tokenq_schemas import limits
from tokenq_schemas.fields import STRICT, Items, JsonObject, Label, Text, at_most_bytes
from tokenq_schemas.images import ImageData

LENIENT: ConfigDict = {**STRICT, "extra": "ignore"}
Schema = Annotated[JsonObject, at_most_bytes(limits.MAX_SCHEMA_BYTES)]

_lenient = with_config(LENIENT)
_BY_TYPE = Field(discriminator="type")


def _only_types(*types: str | None, refusal: str) -> BeforeValidator:
    def check(value: Any) -> Any:
        if isinstance(value, dict) and (kind := value.get("type")) not in types:
            raise ValueError(f"the type {kind!r:.60} is not supported: {refusal}")
        return value

    return BeforeValidator(check)


@_lenient
class TextBlock(TypedDict):
    type: Literal["text"]
    text: Text


@_lenient
class ImageSource(TypedDict):
    type: Literal["base64"]
    data: ImageData


@_lenient
class ImageBlock(TypedDict):
    type: Literal["image"]
    source: Annotated[ImageSource, _only_types("base64", refusal="nothing is fetched; send base64")]


@_lenient
class TextSource(TypedDict):
    type: Literal["text"]
    data: Text


@_lenient
class DocumentBlock(TypedDict):
    type: Literal["document"]
    source: Annotated[TextSource, _only_types("text", refusal="send the document's text")]
    title: NotRequired[Text | None]
    context: NotRequired[Text | None]


@_lenient
class SearchResultBlock(TypedDict):
    type: Literal["search_result"]
    title: Text
    source: Text
    content: Items[TextBlock]


@_lenient
class ToolReferenceBlock(TypedDict):
    type: Literal["tool_reference"]
    tool_name: Label


Shown = TextBlock | ImageBlock | DocumentBlock | SearchResultBlock | ToolReferenceBlock
"""What becomes a part of a message."""


@_lenient
class ToolResultBlock(TypedDict):
    type: Literal["tool_result"]
    tool_use_id: Label
    content: NotRequired[Text | Items[Annotated[Shown, _BY_TYPE]] | None]
    is_error: NotRequired[bool | None]


@_lenient
class ToolUseBlock(TypedDict):
    type: Literal["tool_use"]
    id: Label
    name: Label
    input: JsonObject


@_lenient
class ThinkingBlock(TypedDict):
    type: Literal["thinking", "redacted_thinking"]
    thinking: NotRequired[Text]


Block = Shown | ToolResultBlock | ToolUseBlock | ThinkingBlock


@_lenient
class Turn(TypedDict):
    role: Literal["user", "assistant", "system"]
    content: Text | Items[Annotated[Block, _BY_TYPE]]


@_lenient
class CustomTool(TypedDict):
    name: Label
    input_schema: Schema
    description: NotRequired[Text | None]
    strict: NotRequired[bool | None]


OwnTool = Annotated[
    CustomTool,
    _only_types(
        None, "custom", refusal="only your own tools, with an input_schema, can be offered"
    ),
]
