"""From a request to token ids, with vLLM's renderer."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.serve.engine.protocol import ErrorResponse
from vllm.inputs import EngineInput
from vllm.renderers import TokenizeParams
from vllm.utils.mistral import is_mistral_tokenizer

from tokenq_schemas.chat import replace_images, text_of
from tokenq_schemas.errors import InvalidRequest
from tokenq_schemas.requests import Effort, GenerationRequest, Prompt, Request
from tokenq_worker.engines.vllm import refusals
from tokenq_worker.engines.vllm.backend import Backend
from tokenq_worker.engines.vllm.tokenizing import tokenizing
from tokenq_worker.engines.vllm.vision import ImageParts, keeping_images

_GROUP_CHARS = 32_768
_NO_TEXT = {"type": "text", "text": ""}
_HARMONY_EFFORTS: dict[Effort, Effort] = {
    "none": "low",
    "minimal": "low",
    "xhigh": "high",
    "max": "high",
}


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
    echo = isinstance(request, GenerationRequest) and request.echo
    params = replace(tokenizing(backend, request, special=True), needs_detokenization=echo)
    inputs = []
    for group in _in_groups(request.prompts):
        prompts = [_as_input(backend, request, prompt) for prompt in group]
        items = await backend.llm.renderer.render_cmpl_async(prompts, params)
        for prompt, item in zip(group, items, strict=True):
            refusals.check_prompt(backend, request, item["prompt_token_ids"], prompt)
            inputs.append(item)
    return [Rendered(item, item.get("prompt", "") if echo else None) for item in inputs]


def _in_groups(prompts: list[Prompt]) -> Iterator[list[Prompt]]:
    """vLLM tokenizes for all jobs on one thread. Between groups, the others have their turn."""
    start = size = 0
    for end, prompt in enumerate(prompts, 1):
        size += len(prompt)
        if size >= _GROUP_CHARS or end == len(prompts):
            yield prompts[start:end]
            start, size = end, 0


def _as_input(backend: Backend, request: Request, prompt: Prompt) -> dict[str, Any]:
    if isinstance(prompt, str):
        refusals.check_characters(backend, request, len(prompt), prompt)
        return {"prompt": prompt}
    refusals.check_token_ids(backend, refusals.prompt_field(request), prompt)
    return {"prompt_token_ids": prompt}


async def render_chat(
    backend: Backend, request: GenerationRequest, fields: dict[str, Any], images: ImageParts
) -> tuple[Chat, Rendered]:
    """Parsers may add a grammar to the returned request, so take its sampling parameters after."""
    messages = request.messages or []
    refusals.check_characters(backend, request, chat_characters(request))
    chat = Chat(messages=deepcopy(replace_images(messages, lambda _: _NO_TEXT)), **fields)
    without_images = chat.messages
    if images:  # past validation, which knows no pixels
        chat.messages = replace_images(deepcopy(messages), lambda data: dict(images[data]))
    chat.reasoning_effort = _nearest_effort(backend, request.reasoning_effort)
    chat._tokenizing = tokenizing(backend, request, special=False)
    # The cache that is skipped takes the engine to have each image that was ever rendered, also
    # for a job that was then refused or cancelled. The one in its place assumes nothing.
    with keeping_images(request):
        rendered = await backend.renderer.render_chat(chat, skip_mm_cache=True)
    chat.messages = without_images  # parsers keep the chat for as long as the job runs
    if isinstance(rendered, ErrorResponse):
        raise InvalidRequest(f"tool_choice: {rendered.error.message} on the worker")
    (item,) = rendered[1]
    refusals.check_prompt(backend, request, item["prompt_token_ids"])
    if not request.echo:
        return chat, Rendered(item)
    last = messages[-1]
    answers_as = "assistant" if request.add_generation_prompt else last["role"]
    return chat, Rendered(item, text_of(last) if last["role"] == answers_as else "")


def _nearest_effort(backend: Backend, effort: Effort | None) -> Effort | None:
    """Two families have no template, and refuse the levels that they lack."""
    if effort and backend.renderer.use_harmony:
        return _HARMONY_EFFORTS.get(effort, effort)
    if effort not in (None, "none") and is_mistral_tokenizer(backend.tokenizer):
        return "high"
    return effort


def chat_characters(request: GenerationRequest) -> int:
    return sum(len(text_of(message)) for message in request.messages or ())
