"""From a request to token ids, with vLLM's renderer."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.serve.engine.protocol import ErrorResponse
from vllm.inputs import EngineInput
from vllm.renderers import TokenizeParams

from tokenq_schemas.chat import Message
from tokenq_schemas.errors import InvalidRequest
from tokenq_schemas.requests import GenerationRequest, Request
from tokenq_worker.engine import refusals
from tokenq_worker.engine.backend import Backend


@dataclass(frozen=True, slots=True)
class Rendered:
    input: EngineInput
    echo: str | None = None
    """The text that a choice starts with, if the job asked for it."""


class Chat(ChatCompletionRequest):  # type: ignore[misc]
    """vLLM's chat request, tokenized by our rules."""

    _tokenizing: TokenizeParams = None

    def build_tok_params(self, *_: object, **__: object) -> TokenizeParams:
        return self._tokenizing


async def render_prompts(backend: Backend, request: Request) -> list[Rendered]:
    prompts: list[dict[str, Any]] = []
    for prompt in request.prompts:
        if isinstance(prompt, str):
            refusals.check_characters(backend, request, len(prompt))
            prompts.append({"prompt": prompt})
        else:
            refusals.check_token_ids(backend, refusals.prompt_field(request), prompt)
            prompts.append({"prompt_token_ids": prompt})
    echo = isinstance(request, GenerationRequest) and request.echo
    inputs = await backend.llm.renderer.render_cmpl_async(
        prompts,
        replace(_tokenizing(backend, request, special=True), needs_detokenization=echo),
    )
    for item in inputs:
        refusals.check_prompt(backend, request, item["prompt_token_ids"])
    return [Rendered(item, item.get("prompt", "") if echo else None) for item in inputs]


async def render_chat(
    backend: Backend, request: GenerationRequest, fields: dict[str, Any]
) -> tuple[Chat, Rendered]:
    """Parsers may add a grammar to the returned request, so take its sampling parameters after."""
    messages = request.messages or []
    refusals.check_characters(backend, request, sum(len(text_of(item)) for item in messages))
    chat = Chat(messages=deepcopy(messages), **fields)
    chat._tokenizing = _tokenizing(backend, request, special=False)
    rendered = await backend.renderer.render_chat(chat)
    if isinstance(rendered, ErrorResponse):
        raise InvalidRequest(f"tool_choice: {rendered.error.message} on the worker")
    (item,) = rendered[1]
    refusals.check_prompt(backend, request, item["prompt_token_ids"])
    if not request.echo:
        return chat, Rendered(item)
    last = messages[-1]
    answers_as = "assistant" if request.add_generation_prompt else last["role"]
    return chat, Rendered(item, text_of(last) if last["role"] == answers_as else "")


def text_of(message: Message) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content)


def _tokenizing(backend: Backend, request: Request, special: bool) -> TokenizeParams:
    context = backend.info.context
    keep = request.truncate_prompt_tokens
    if keep == -1:
        keep = max(1, context - refusals.output_room(request)[0])
    return TokenizeParams(
        # Given a bound, vLLM stops counting there, and a refusal could not give the length.
        max_total_tokens=context if keep else None,
        truncate_prompt_tokens=keep and min(keep, context),
        truncation_side=request.truncation_side,
        add_special_tokens=special
        if request.add_special_tokens is None
        else request.add_special_tokens,
        do_lower_case=(backend.model_config.encoder_config or {}).get("do_lower_case", False),
    )
