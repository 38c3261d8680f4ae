"""Requests for which a model reads texts and writes none."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tokenq_schemas import limits
from tokenq_schemas.chat import TemplateVariables
from tokenq_schemas.fields import (
    Count,
    FilledItems,
    FilledText,
    Prompts,
    Text,
    at_most_bytes,
)
from tokenq_schemas.requests.common import JobFields, Prompt, as_list, check_sequences

_FOR_EACH_DOCUMENT = at_most_bytes(limits.MAX_INSTRUCTION_BYTES)


class EmbeddingRequest(JobFields):
    """Texts to embed with a pooling model."""

    kind: Literal["embed"] = "embed"
    """May be left out, as `input` implies it."""
    input: Prompts
    """Text or token ids, or a list of either. Choice `i` holds the vector of input `i`."""
    dimensions: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    """Shorten the vectors, on a model that was trained for it."""

    @model_validator(mode="after")
    def _check_count(self) -> Self:
        check_sequences("input", self.sequences, limits.MAX_INPUTS)
        return self

    @property
    def prompts(self) -> list[Prompt]:
        return as_list(self.input)

    @property
    def sequences(self) -> int:
        return len(self.prompts)

    choices = sequences


class RerankRequest(JobFields):
    """Documents to score against a query with a cross-encoder."""

    kind: Literal["rerank"] = "rerank"
    """`client.rerank` and `/v1/rerank` set it. Elsewhere it must be given."""
    query: FilledText
    """What the documents are to answer."""
    documents: Annotated[FilledItems[Text], Field(max_length=limits.MAX_DOCUMENTS)]
    """Texts. The choice with the index `i` holds the score of document `i`."""
    top_n: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    """Keep only so many choices, the best. They arrive at the end."""
    max_tokens_per_query: Count = 0
    """Cut the query to this many tokens; 0 leaves it whole."""
    max_tokens_per_doc: Count = 0
    """The same for each document."""
    use_activation: bool | None = None
    """When false, the scores are the model's logits."""
    instruction: Annotated[Text, _FOR_EACH_DOCUMENT] | None = None
    """The task, for a worker whose `--chat-template` has a place for it."""
    chat_template_kwargs: Annotated[TemplateVariables, _FOR_EACH_DOCUMENT] | None = None
    """Further variables for that template."""

    @property
    def prompts(self) -> list[Prompt]:
        """The documents. The model reads the query before each."""
        return [*self.documents]

    @property
    def sequences(self) -> int:
        return len(self.documents)

    choices = sequences
