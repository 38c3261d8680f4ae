"""A job's output in the shapes that OpenAI and `vllm serve` give it."""

import time
from abc import ABC, abstractmethod
from typing import ClassVar

from tokenq_schemas.openai.requests import ChatBody, Fields, GenerationBody, RerankBody
from tokenq_schemas.output import (
    LOGPROB_FLOOR,
    Alternative,
    ChoiceOutput,
    TokenLogprob,
    ToolCall,
    pack_vector,
)
from tokenq_schemas.requests import GenerationRequest, RerankRequest
from tokenq_schemas.results import Choice, Result, Usage

_NOTHING_ABOUT_PROMPT = {"prompt_logprobs": None, "prompt_token_ids": None}


def usage_of(usage: Usage) -> Fields:
    return usage.model_dump(exclude={"cached_tokens", "reasoning_tokens"}) | {
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def embeddings(result: Result, job_id: str, packed: bool) -> Fields:
    return {
        "id": f"embd-{job_id}",
        "object": "list",
        "created": int(result.created_at),
        "model": result.model,
        "data": [
            {"index": i, "object": "embedding", "embedding": pack_vector(v) if packed else v}
            for i, v in enumerate(result.embeddings)
        ],
        "usage": usage_of(result.usage),
    }


def ranking(options: RerankBody, request: RerankRequest, result: Result, job_id: str) -> Fields:
    results: list[Fields] = []
    for index, score in result.ranking:
        results.append({"index": index, "relevance_score": score})
        if options.return_documents:
            results[-1]["document"] = {"text": request.documents[index], "multi_modal": None}
    return {
        "id": f"score-{job_id}",
        "model": result.model,
        "usage": result.usage.model_dump(include={"prompt_tokens", "total_tokens"}),
        "results": results,
    }


class Shape(ABC):
    """What the answers of completions and of chats have in common."""

    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, options: GenerationBody, request: GenerationRequest) -> None:
        self.options, self.request = options, request

    def envelope(self, job_id: str, model: str) -> Fields:
        return {
            "id": f"{self.id_prefix}-{job_id}",
            "object": self.chunk_object if self.options.stream else self.whole_object,
            "created": int(time.time()),
            "model": model,
        }

    def whole(self, result: Result, job_id: str) -> Fields:
        return self.envelope(job_id, result.model) | {
            "choices": [self._whole_choice(choice) for choice in result.choices],
            "usage": usage_of(result.usage),
        }

    @abstractmethod
    def piece(self, delta: ChoiceOutput) -> Fields:
        """The choice of a streamed chunk."""

    def opening(self, index: int) -> Fields | None:
        """The choice of a chunk that comes before any output."""
        return None

    @abstractmethod
    def _whole_choice(self, choice: Choice) -> Fields: ...

    @abstractmethod
    def _logprobs(self, entries: list[TokenLogprob]) -> Fields: ...

    def _choice(self, output: ChoiceOutput, content: Fields) -> Fields:
        scored = self.request.alternatives is not None
        choice = {
            "index": output.index,
            **content,
            "logprobs": self._logprobs(output.logprobs or []) if scored else None,
            "finish_reason": output.finish_reason,
        }
        if isinstance(output, Choice):
            choice |= {"stop_reason": output.stop_reason, "token_ids": None}
        if self.options.return_token_ids:
            choice["token_ids"] = output.token_ids
        return choice

    def about_prompt(self, output: ChoiceOutput) -> Fields:
        fields: Fields = {}
        if self.options.return_token_ids and output.prompt_token_ids:
            fields["prompt_token_ids"] = output.prompt_token_ids
        if output.prompt_logprobs:
            fields["prompt_logprobs"] = [_by_id(entry) for entry in output.prompt_logprobs]
        return fields

    def _token(self, entry: Alternative) -> str:
        return _token(entry, self.options.return_tokens_as_token_ids)


class CompletionShape(Shape):
    id_prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def piece(self, delta: ChoiceOutput) -> Fields:
        return self._choice(delta, {"text": delta.text}) | self.about_prompt(delta)

    def _whole_choice(self, choice: Choice) -> Fields:
        return _NOTHING_ABOUT_PROMPT | self.piece(choice)

    def _logprobs(self, entries: list[TokenLogprob]) -> Fields:
        return {
            "text_offset": [entry.offset for entry in entries],
            "token_logprobs": [entry.logprob for entry in entries],
            "tokens": [self._token(entry) for entry in entries],
            "top_logprobs": [
                None
                if entry.logprob is None
                else {self._token(token): token.logprob for token in (entry, *entry.top)}
                for entry in entries
            ],
        }


class ChatShape(Shape):
    id_prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"
    options: ChatBody

    def whole(self, result: Result, job_id: str) -> Fields:
        about = _NOTHING_ABOUT_PROMPT | self.about_prompt(result.choices[0])
        return super().whole(result, job_id) | about

    def opening(self, index: int) -> Fields:
        delta = {"role": "assistant", "content": ""}
        return {"index": index, "delta": delta, "logprobs": None, "finish_reason": None}

    def piece(self, delta: ChoiceOutput) -> Fields:
        message = self._extras(delta)
        if delta.text or not message:
            message["content"] = delta.text
        return self._choice(delta, {"delta": message})

    def _whole_choice(self, choice: Choice) -> Fields:
        content = choice.text or (None if choice.tool_calls else "")
        message = {"role": "assistant", "content": content, "refusal": None}
        return self._choice(choice, {"message": message | self._extras(choice)})

    def _extras(self, output: ChoiceOutput) -> Fields:
        extras: Fields = {}
        if output.reasoning and self.options.include_reasoning:
            extras["reasoning"] = output.reasoning
        if output.tool_calls:
            extras["tool_calls"] = [self._call(call) for call in output.tool_calls]
        return extras

    def _call(self, call: ToolCall) -> Fields:
        fields = call.model_dump(exclude_none=True)
        if not self.options.stream:
            del fields["index"]
        elif call.id is None:
            del fields["type"]
        return fields

    def _logprobs(self, entries: list[TokenLogprob]) -> Fields:
        return {"content": token_logprobs(entries, self.options.return_tokens_as_token_ids)}


def token_logprobs(entries: list[TokenLogprob], as_ids: bool) -> list[Fields]:
    def scored(entry: Alternative) -> Fields:
        logprob = LOGPROB_FLOOR if entry.logprob is None else entry.logprob
        return {"token": _token(entry, as_ids), "logprob": logprob, "bytes": [*entry.text.encode()]}

    return [scored(entry) | {"top_logprobs": list(map(scored, entry.top))} for entry in entries]


def _token(entry: Alternative, as_id: bool) -> str:
    return f"token_id:{entry.id}" if as_id else entry.text


def _by_id(entry: TokenLogprob) -> Fields | None:
    if entry.logprob is None:
        return None
    return {
        str(token.id): {"logprob": token.logprob, "rank": token.rank, "decoded_token": token.text}
        for token in (entry, *entry.top)
    }
