"""Turns OpenAI's requests into tokenq's. Fields that both have pass through unchanged."""

from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, model_validator

from tokenq_schemas.errors import InvalidRequest
from tokenq_schemas.fields import STRICT, Count, Items, JsonObject, StrictModel
from tokenq_schemas.openai.chats import tidy_chat
from tokenq_schemas.parsing import parse_json
from tokenq_schemas.requests import (
    EmbeddingRequest,
    GenerationRequest,
    Priority,
    Request,
    RerankRequest,
)

Fields = dict[str, Any]

_NATIVE_ONLY = frozenset({"job_id", "idempotency_key", "formatter", "outputs", "kind"})
_TIERS: dict[str | None, Priority] = {
    "priority": "interactive",
    "fast": "interactive",
    "ultrafast": "interactive",
    "flex": "batch",
}


class StreamOptions(StrictModel):
    include_usage: bool | None = None
    """End with a chunk that has the usage and no choices."""
    continuous_usage_stats: bool | None = None
    """With `include_usage`, also put the choice's usage so far on every chunk."""
    include_obfuscation: bool | None = None
    """Ignored."""


class Dialect(BaseModel):
    """The fields of one route that are not tokenq's own, or mean something else."""

    model_config = {**STRICT, "extra": "ignore"}

    native: ClassVar[type[Request]]
    subject: ClassVar[str]
    refused: ClassVar[frozenset[str]] = _NATIVE_ONLY
    makes_messages: ClassVar[bool] = False
    """Of its `subject`, so that a place in the job's messages means nothing to its caller."""

    priority: Priority | int | None = None
    """A name or, as in vLLM, a number: below 0 is `interactive` and above 0 is `batch`."""
    service_tier: (
        Literal["auto", "default", "flex", "scale", "priority", "fast", "ultrafast"] | None
    ) = None
    """Without `priority`: `flex` is `batch`, and `priority` and faster ones are `interactive`."""
    store: bool | None = None
    """When false, the job is deleted as soon as it is answered."""
    user: str | None = None
    """Ignored."""
    request_id: str | None = None
    """Ignored."""

    @classmethod
    def read(cls, body: Fields) -> tuple[Self, Fields]:
        """The route's own fields, and those of the job. Null stands for the default."""
        fields = {name: _as_meant(value) for name, value in body.items() if value is not None}
        if fields.get("model") == "":
            del fields["model"]
        if cls.subject not in fields:
            raise InvalidRequest(f"{cls.subject}: Field required")
        if refused := fields.keys() & cls.refused:
            raise InvalidRequest(f"{min(refused)}: not a field of this route")
        own = cls.__pydantic_fields__
        options = cls.model_validate({name: fields.pop(name) for name in own if name in fields})
        fields["priority"] = options._priority()
        return options, fields

    def _priority(self) -> Priority:
        if isinstance(self.priority, int):
            return "interactive" if self.priority < 0 else "batch" if self.priority else "normal"
        return self.priority or _TIERS.get(self.service_tier, "normal")


class EmbeddingBody(Dialect):
    """OpenAI's request for embeddings."""

    native, subject = EmbeddingRequest, "input"
    refused = _NATIVE_ONLY | {"stream"}

    encoding_format: Literal["float", "base64"] = "float"
    own_token_ids: bool = False
    """Says that the lists of token ids in `input` come from the model's own tokenizer."""

    def check_tokenizer(self, request: EmbeddingRequest) -> None:
        """Nothing in a list of ids tells OpenAI's from the model's, and both would be embedded."""
        if isinstance(request.input[0], list) and not self.own_token_ids:
            raise InvalidRequest(
                "input: lists of token ids may be from OpenAI's tokenizer, and would mean other"
                " text to this model. Send text: give LangChain's OpenAIEmbeddings the option"
                " check_embedding_ctx_length=False. If the ids are the model's own, add"
                ' "own_token_ids": true to the request.'
            )


class RerankBody(Dialect):
    """A query and documents. A document may also be given alone, or as `{"text": ...}`."""

    native, subject, refused = RerankRequest, "documents", EmbeddingBody.refused

    top_n: Count = 0
    """Return only so many results, the best; 0 returns all."""
    return_documents: bool = True
    """Put its document's text in each result."""

    def request(self, fields: Fields) -> RerankRequest:
        given = fields["documents"]
        documents = [*map(_text_of, given if isinstance(given, list) else [given])]
        own = {"documents": documents, "top_n": self.top_n or None, "stream": False}
        return RerankRequest.model_validate(fields | own)


class GenerationBody(Dialect):
    native = GenerationRequest

    stream: bool = False
    """Answer with server-sent events."""
    stream_options: StreamOptions | None = None
    return_token_ids: bool = False
    """Add `token_ids` and `prompt_token_ids`."""
    return_tokens_as_token_ids: bool = False
    """In logprobs, write each token as `token_id:N`."""

    @model_validator(mode="after")
    def _check_stream_options(self) -> Self:
        if self.stream_options and self.stream_options.model_fields_set and not self.stream:
            raise ValueError("stream_options: needs stream=true")
        return self

    @property
    def final_usage(self) -> bool:
        return bool(self.stream_options and self.stream_options.include_usage)

    @property
    def running_usage(self) -> bool:
        options = self.stream_options
        return bool(options and options.include_usage and options.continuous_usage_stats)

    def request(self, fields: Fields) -> GenerationRequest:
        fields["stream"] = self.stream
        outputs = {
            "finish_reason": self.stream,
            "num_input_tokens": self.running_usage,
            "prompt_token_ids": self.return_token_ids,
        }
        fields["outputs"] = [name for name, wanted in outputs.items() if wanted] or None
        if fields.get("stop") == "":
            del fields["stop"]
        if isinstance(constraint := fields.get("structured_outputs"), dict):
            fields["structured_outputs"] = _constraint(constraint)
        return GenerationRequest.model_validate(fields)


class CompletionBody(GenerationBody):
    """OpenAI's request for a completion, with vLLM's additions."""

    subject, refused = "prompt", _NATIVE_ONLY | {"messages"}

    max_tokens: Count = 16
    """Most tokens to generate; 0 only scores the prompt."""
    suffix: Literal[""] = ""
    """Not supported."""

    def request(self, fields: Fields) -> GenerationRequest:
        return super().request(fields | {"max_tokens": self.max_tokens})


class ChatBody(GenerationBody):
    """OpenAI's request for a chat completion, with vLLM's additions."""

    subject, refused = "messages", _NATIVE_ONLY | {"prompt"}

    max_completion_tokens: Count | None = None
    """Takes the place of `max_tokens`."""
    include_reasoning: bool = True
    """Return what a reasoning model thought."""
    modalities: Items[Literal["text"]] | None = None
    safety_identifier: str | None = None
    """Ignored."""
    prompt_cache_key: str | None = None
    """Ignored: prompts that share a prefix are found without it."""
    prompt_cache_retention: str | None = None
    """Ignored."""
    prompt_cache_options: JsonObject | None = None
    """Ignored."""
    prediction: JsonObject | None = None
    """Ignored: it can only make an answer come sooner."""
    verbosity: Literal["low", "medium", "high"] | None = None
    """Ignored."""

    def request(self, fields: Fields) -> GenerationRequest:
        if self.max_completion_tokens is not None:
            fields["max_tokens"] = self.max_completion_tokens
        tidy_chat(fields)
        return super().request(fields)


DIALECTS = (CompletionBody, ChatBody, EmbeddingBody, RerankBody)


def _without_nulls(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if value is not None}


def _as_meant(value: object) -> object:
    """Some languages have one type of number, and write 3 as 3.0."""
    return int(value) if type(value) is float and value.is_integer() else value


def _constraint(sent: Fields) -> Fields:
    constraint = _without_nulls(sent)
    if isinstance(schema := constraint.get("json"), str):
        try:
            constraint["json"] = parse_json(schema.encode())
        except ValueError as error:
            raise InvalidRequest(f"structured_outputs.json: is not JSON: {error}") from None
    return constraint


def _text_of(document: object) -> object:
    if isinstance(document, dict) and document.keys() == {"text"}:
        return document["text"]
    return document
