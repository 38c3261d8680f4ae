"""A request for a completion or a chat."""

from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import BaseModel, Field, model_validator

from tokenq_schemas import limits
from tokenq_schemas.chat import Message, TemplateVariables, Tool, ToolChoice, images_of
from tokenq_schemas.fields import (
    FAIL_FAST,
    Count,
    FilledItems,
    Items,
    Name,
    Prompts,
    StopText,
    TokenIds,
)
from tokenq_schemas.images import check_images
from tokenq_schemas.requests.common import JobFields, Prompt, as_list, check_sequences
from tokenq_schemas.structured import ResponseFormat, StructuredOutputs

if TYPE_CHECKING:
    _ResponseFormat = ResponseFormat | type[BaseModel]  # validation turns a class into its schema
else:
    _ResponseFormat = ResponseFormat

Output = Literal[
    "finish_reason", "cumulative_logprob", "logprobs", "num_input_tokens", "num_output_tokens",
    "prompt_token_ids",
]  # fmt: skip
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

_Width = Annotated[int, Field(ge=1, le=limits.MAX_SEQUENCES)]
_TopK = Annotated[int, Field(ge=0, le=limits.MAX_LOGPROBS)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Stops = Field(max_length=limits.MAX_STOPS)
_TokenSet = Field(max_length=limits.MAX_TOKEN_SET)
_Bias = dict[
    Annotated[str, Field(pattern=r"^[0-9]{1,9}$")] | Count, Annotated[float, Field(ge=-100, le=100)]
]
_CHAT_ONLY = frozenset({
    "tools", "tool_choice", "parallel_tool_calls", "chat_template_kwargs", "reasoning_effort",
    "add_generation_prompt", "continue_final_message",
})  # fmt: skip
_NOT_IN_BEAM_SEARCH = (
    "min_tokens", "presence_penalty", "frequency_penalty", "logit_bias", "allowed_token_ids",
    "bad_words", "stop", "stop_token_ids", "response_format", "structured_outputs", "tools",
)  # fmt: skip


class GenerationRequest(JobFields):
    """A completion or a chat. Sampling fields left at None take the model's own defaults."""

    kind: Literal["generate"] = "generate"
    """May be left out."""
    prompt: Prompts | None = None
    """Text or token ids, or a list of either. Choice `i * n + j` answers prompt `i`."""
    messages: Annotated[FilledItems[Message], Field(max_length=limits.MAX_MESSAGES)] | None = None
    """A chat, rendered with the model's template."""

    max_tokens: Count | None = None
    """Most tokens to generate; 0 only scores the prompt. Default: until the context is full."""
    clamp_max_tokens: bool = False
    """Stop when the context is full, instead of refusing a `max_tokens` that cannot fit."""
    count_only: bool = False
    """Generate nothing: each choice has its prompt's `num_input_tokens`. It is not usage."""
    min_tokens: Count = 0
    """Fewest tokens to generate before anything may stop the choice."""
    n: _Width = 1
    """Choices for each prompt; the beam width in beam search."""
    best_of: _Width | None = None
    """Generate this many and return the `n` with the highest logprob per token, at the end."""
    use_beam_search: bool = False
    """Search `n` beams instead of sampling. The choices arrive at the end."""
    length_penalty: Annotated[float, Field(ge=-10, le=10)] = 1.0
    """The exponent of the length by which beam search divides a beam's logprob."""
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    """0 is greedy."""
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    """Sample from the likeliest tokens that make up this much probability."""
    top_k: Annotated[int, Field(ge=-1, lt=2**31)] | None = None
    """Sample from this many of the likeliest tokens; 0 or -1 means all."""
    min_p: Annotated[float, Field(ge=0, le=1)] | None = None
    """Leave out tokens less likely than this share of the likeliest."""
    seed: Annotated[int, Field(ge=-(2**63), lt=2**63)] | None = None
    """Makes sampling repeatable."""
    presence_penalty: _Penalty | None = None
    """Penalise tokens that the output already has."""
    frequency_penalty: _Penalty | None = None
    """Penalise tokens by how often the output has them."""
    repetition_penalty: Annotated[float, Field(ge=0.01, le=100)] | None = None
    """Above 1, penalise tokens that the prompt or the output has."""
    logit_bias: Annotated[_Bias, FAIL_FAST, _TokenSet] | None = None
    """Token id to an amount, from -100 to 100, that is added to its logit."""
    allowed_token_ids: Annotated[TokenIds, _TokenSet] | None = None
    """Generate only these tokens."""
    bad_words: Annotated[Items[StopText], _Stops] | None = None
    """Words that are never generated."""
    stop: StopText | Annotated[Items[StopText], _Stops] | None = None
    """Strings that end a choice."""
    stop_token_ids: Annotated[Items[Count], _Stops] | None = None
    """Tokens that end a choice."""
    include_stop_str_in_output: bool = False
    """Keep the stop string in the text."""
    ignore_eos: bool = False
    """Go on past the end-of-sequence token."""
    skip_special_tokens: bool = True
    """Leave special tokens out of the text."""
    spaces_between_special_tokens: bool = True
    """Put spaces between special tokens in the text."""

    echo: bool = False
    """Start each choice with its prompt (in a chat, with the last message)."""
    logprobs: bool | _TopK | None = None
    """Return logprobs with this many alternatives for each token. Implies the `logprobs` output."""
    top_logprobs: _TopK | None = None
    """The number of alternatives, with `logprobs=True`."""
    prompt_logprobs: _TopK | None = None
    """Return logprobs of the prompt's tokens, with this many alternatives."""
    outputs: Annotated[Items[Output], Field(max_length=16)] | None = None
    """Extra outputs to put on every delta and in the result."""
    formatter: Name | None = None
    """The name of an output formatter on the worker."""

    response_format: _ResponseFormat | None = None
    """OpenAI's `json_object` or `json_schema` format, or a pydantic class."""
    structured_outputs: StructuredOutputs | None = None
    """One of `json` (a schema or a pydantic class), `json_object`, `regex` and `choice`."""

    tools: Annotated[Items[Tool], Field(max_length=limits.MAX_TOOLS)] | None = None
    """Functions that the model may call."""
    tool_choice: ToolChoice | None = None
    """Whether it must call one, or which. Default: `auto` when there are tools."""
    parallel_tool_calls: bool = True
    """Allow more than one call in an answer."""
    reasoning_effort: Effort | None = None
    """Passed to the templates of reasoning models."""
    chat_template_kwargs: TemplateVariables | None = None
    """Variables for the chat template."""
    add_generation_prompt: bool = True
    """End the rendered chat with the opening of an assistant message."""
    continue_final_message: bool = False
    """Leave the last message open, for the model to continue."""

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if (self.prompt is None) == (self.messages is None):
            raise ValueError("give exactly one of prompt and messages")
        if self.messages is None and (misplaced := _CHAT_ONLY & self.__pydantic_fields_set__):
            for name in sorted(misplaced):
                if getattr(self, name) != type(self).model_fields[name].default:
                    raise ValueError(f"{name} needs messages, not a prompt")
        if self.max_tokens is not None and self.min_tokens > self.max_tokens:
            raise ValueError("min_tokens is above max_tokens")
        if self.best_of is not None and self.best_of < self.n:
            raise ValueError("best_of is below n")
        if self.count_only and (self.n > 1 or self.best_of or self.outputs or self.formatter):
            raise ValueError("count_only takes no n, best_of, outputs or formatter")
        if self.use_beam_search:
            self._check_beam_search()
        if self.messages is not None:
            self._check_chat()
        if self.top_logprobs and self.logprobs is not True:
            raise ValueError("top_logprobs needs logprobs=True")
        if self.structured_outputs and self.response_format:
            raise ValueError("give only one of response_format and structured_outputs")
        if isinstance(self.prompt, list):
            check_sequences("prompt times n", self.sequences, limits.MAX_SEQUENCES)
        return self

    def _check_beam_search(self) -> None:
        """vLLM's search would ignore these in silence."""
        if self.best_of or self.n > limits.MAX_BEAM_WIDTH:
            raise ValueError(f"use_beam_search takes n up to {limits.MAX_BEAM_WIDTH}, no best_of")
        ignored = {name: getattr(self, name) for name in _NOT_IN_BEAM_SEARCH} | {
            "repetition_penalty": self.repetition_penalty not in (None, 1),
            "max_tokens=0": self.max_tokens == 0,
            "prompt_logprobs": self.prompt_logprobs is not None,
            "echo with logprobs": self.echo and self.alternatives is not None,
        }
        if names := [name for name, given in ignored.items() if given]:
            raise ValueError(f"use_beam_search does not support {', '.join(names)}")

    def _check_chat(self) -> None:
        check_images([*self.images.values()])
        if self.continue_final_message and self.add_generation_prompt:
            raise ValueError("continue_final_message needs add_generation_prompt=False")
        if self.tool_choice not in (None, "none") and not self.tools:
            raise ValueError("tool_choice needs tools")
        if isinstance(self.tool_choice, dict) and self.tool_choice["function"]["name"] not in [
            tool["function"]["name"] for tool in self.tools or ()
        ]:
            raise ValueError("tool_choice names a function that is not in tools")

    @property
    def prompts(self) -> list[Prompt]:
        """Each prompt of a completion; none for a chat."""
        return as_list(self.prompt) if self.prompt else []

    @property
    def images(self) -> dict[str, str]:
        """The data of each image of a chat, under its place in the request."""
        return images_of(self.messages) if self.messages else {}

    @property
    def choices(self) -> int:
        return self.n * (len(self.prompts) or 1)

    @property
    def sequences(self) -> int:
        """How many of the engine's slots the job can fill."""
        return (self.best_of or self.n) * (len(self.prompts) or 1)

    @property
    def alternatives(self) -> int | None:
        """How many top logprobs each token reports; None if the job wants no logprobs."""
        if self.logprobs is None or self.logprobs is False:
            return 0 if "logprobs" in (self.outputs or ()) else None
        return (self.top_logprobs or 0) if self.logprobs is True else self.logprobs
